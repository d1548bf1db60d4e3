// Threads that work beside the program's own.
#pragma once

#include <functional>
#include <thread>

namespace jaxmpi {

// It takes no signals: those are for the program's own threads.
std::thread start_background_thread(std::function<void()> run);

// Lets this thread interrupt a busy one on its core as soon as it wakes, where the system can.
void ask_for_prompt_wakeups();

}  // namespace jaxmpi

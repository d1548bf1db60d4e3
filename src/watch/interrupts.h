// Lets a wait in C++ notice Ctrl-C, which Python would see only after it.
#pragma once

namespace jaxmpi {

inline constexpr int kInterruptedStatus = 130;

// Counts SIGINTs on their way to the present handler. A handler that is set later replaces both.
void count_interrupts();
unsigned interrupts_so_far();

}  // namespace jaxmpi

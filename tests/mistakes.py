"""Programs with a mistake, for two ranks or more: `python mistakes.py NAME`.

Each states a pattern for its message, in which `@word` stands for the line that ends in `# word`.
"""

import inspect
import os
import re
import signal
import sys
import threading
import time

PATTERNS = {}


def mistake(pattern):
    def register(program):
        lines, first = inspect.getsourcelines(program)
        numbers = {line.rpartition("# ")[2].strip(): first + i for i, line in enumerate(lines)}
        located = re.sub(r"@(\w+)", lambda m: rf"at mistakes\.py:{numbers[m[1]]}\b", pattern)
        PATTERNS[program.__name__] = located
        return program

    return register


def ended_well(name, job):
    """Not with status 0, and with the cause, said once."""
    output = job.stdout + job.stderr
    said_once = len(re.findall("^jaxmpi: ", output, re.MULTILINE)) <= 1
    return job.returncode != 0 and said_once and re.search(PATTERNS[name], output) is not None


def linger():
    """The job must not need this rank's help to end."""
    time.sleep(60)


@mistake(r"rank 0: scatter int32\[\d,2\] @one; rank \d: barrier @other")
def collective_on_one_rank():
    if R == 0:
        jm.scatter(jnp.zeros((N, 2), int))  # one
    jm.barrier()  # other
    linger()


@mistake(r"rank 0: bcast float32\[\] @one; rank \d: exited")
def others_finish():
    if R == 0:
        jm.bcast(1.0)  # one


@mistake(r"allreduce max float32\[3\] @one; rank \d: allreduce sum float32\[3\] @one")
def reductions_differ():
    @jm.jit
    def program(x):
        return jm.allreduce(x, "sum" if R else "max")  # one

    program(jnp.ones(3))
    linger()


@mistake(r"bcast float32\[\] @one; .*root is \d on the one and \d on the other")
def each_is_the_root():
    jm.bcast(1.0, R)  # one
    linger()


@mistake(r"bcast float32\[\] @one; .*root is \d on the one and \d on the other")
def nobody_is_the_root():
    jax.jit(lambda root: jm.bcast(1.0, root))((R + 1) % N).block_until_ready()  # one


@mistake(r"int32\[9\] @one; rank \d: allgather float32\[9\]")
def dtypes_differ():
    jm.allgather(jnp.ones(9, float if R else int))  # one


@mistake(r"float32\[3,2\] @one; rank \d: allreduce sum float32\[2,3\]")
def shapes_differ():
    jm.allreduce(jnp.ones((2, 3) if R else (3, 2)))  # one


@mistake(r"float32\[5\] @one; rank \d: allreduce sum float32\[300000\]")
def sizes_differ():
    jm.allreduce(jnp.ones(300_000 if R else 5)).block_until_ready()  # one


@mistake(r"allreduce sum float32\[5\] @one; rank \d: allreduce sum float32\[9000\]")
def familiar_calls_differ():
    for size in (5, 5, 9000, 5, 9000 if R else 5):
        jm.allreduce(jnp.ones(size)).block_until_ready()  # one


@mistake(r"shift float32\[5\] @one; rank \d: shift float32\[300000\]")
def sizes_of_a_shift_differ():
    jm.shift(jnp.ones(300_000 if R else 5)).block_until_ready()  # one


@mistake(r"iallreduce sum float32\[5\] @one; rank \d: iallreduce sum float32\[9000\]")
def sizes_of_an_iallreduce_differ():
    jm.iallreduce(jnp.ones(9000 if R else 5)).wait().block_until_ready()  # one


@mistake(r"wait\(\) was never called on the request of irecv .*@one")
def request_that_nobody_awaits():
    jm.irecv(1.0)  # one


@mistake(r"rank 1 exited with 1 of 2 messages from rank 0 unreceived.* float32\[900\] @one")
def message_that_nobody_receives():
    for _ in range(2 if R == 0 else 0):
        jm.isend(jnp.ones(900), 1).wait()  # one
    if R == 1:
        jm.recv(jnp.ones(900), 0)


@mistake(r"route float32\[rows,2\] @one; rank \d: route float32\[rows,900\]")
def widths_of_rows_differ():
    jm.route(jnp.ones((9, 900 if R else 2)), [0] * 9, capacity=99)[1].block_until_ready()  # one


@mistake(r"counts=\[1, 1.* @one; rank \d: allgatherv .* counts=\[1, 9000")
def counts_differ():
    counts = [1] + [9000 if R else 1] * (N - 1)
    jm.allgatherv(jnp.ones(counts[R]), counts).block_until_ready()  # one


@mistake(r"as \['a'\] @one; rank \d: .* as \['b'\]")
def pytrees_differ():
    jm.allreduce({"b" if R else "a": 1.0})  # one


@mistake(r"disagree on collective call 501: rank 0: allreduce min .* @one")
def ranks_part_late_in_a_loop():
    jm.options(device_path="whole")  # on a GPU, choosing a path would count as a call

    def step(i, x):
        wrong = (i == 500) & (R == 0)
        return jax.lax.cond(wrong, lambda: jm.allreduce(x, "min"), lambda: jm.allreduce(x))  # one

    jax.lax.fori_loop(0, 1000, step, 0.0)
    linger()


@mistake(r"rank 0: pad .*@one; rank \d: pad .*@one")
def decompositions_differ():
    d = jm.Decomposition((4 * N, 4 * N), grid=(1, N) if R else (N, 1))
    d.pad(jnp.ones(d.local_shape), 1)  # one


@mistake(r"rank 0: transpose of jvp of allreduce sum float32\[\] @one; rank \d: barrier")
def one_rank_differentiates_a_collective():
    def loss(x):
        return jm.allreduce(x)  # one

    (loss if R else jax.grad(loss))(1.0)
    jm.barrier()


def _pass_one_message(x):
    if R == 0:
        jm.send(x, 1)
    return jm.recv(x, 0) if R == 1 else x


@mistake(r"rank 1 exited .*\n *rank 0 waits for rank 1 in transpose of jvp of send")
def only_the_sender_differentiates():
    (_pass_one_message if R else jax.grad(_pass_one_message))(1.0)


@mistake(r"rank 1 differentiates through a message and rank 0 does not: .* recv .*mistakes\.py")
def only_the_receiver_differentiates():
    (jax.grad(_pass_one_message) if R else _pass_one_message)(1.0)


def _receive_three_floats_into(like):
    if R == 0:
        jm.send(jnp.ones(3), 1)
    if R == 1:
        jm.recv(like, 0).block_until_ready()
    jm.barrier()


@mistake(r"recv float32\[2\] at mistakes.* 3 elements of float32, and `like` has 2 elements")
def like_is_too_small():
    _receive_three_floats_into(jnp.ones(2))


@mistake(r"3 elements of float32, and `like` has 4 elements")
def like_is_too_large():
    _receive_three_floats_into(jnp.ones(4))


@mistake(r"3 elements of float32, and `like` has 3 elements of int32")
def like_has_another_dtype():
    _receive_three_floats_into(jnp.ones(3, int))


@mistake(r"@one: root is 7; it must be a rank")
def error_that_nobody_reads():
    def slow(root):
        return jm.bcast(jnp.linalg.inv(jnp.eye(300) + root), root)  # one

    jm.jit(slow)(7)


@mistake(r"rank 0 has failed in send .*@one: dest is 7.*\n.*waits? for rank 0 in barrier")
def error_that_nobody_reads_while_others_wait():
    if R == 0:
        jm.jit(lambda dest: jm.send(jnp.linalg.inv(jnp.eye(300) + dest), dest))(7)  # one
        linger()
    jm.barrier()


@mistake(r"@one: the communicator has been freed")
def freed_communicator():
    comm = jm.world.dup()
    program = jm.jit(lambda: jm.allreduce(1, comm=comm))  # one
    program()
    comm.free()
    jm.world.dup()
    program().block_until_ready()


@mistake(r"rank 0: split @one; rank \d: barrier")
def split_on_one_rank():
    if R == 0:
        jm.world.split(0)  # one
    jm.barrier()


@mistake(r"exited .*\n *rank 0 waits for .* first collective on the mpi4py communicator")
def collective_on_one_rank_of_an_mpi4py_communicator():
    comm = MPI.COMM_WORLD.Dup()
    if R == 0:
        jm.barrier(comm=comm)


@mistake(r"cycle of waits\n *rank 0 waits for rank 1 in send float32\[2000000\] @one")
def every_rank_sends():
    jm.send(jnp.ones(2_000_000), (R + 1) % N)  # one
    jm.recv(jnp.ones(2_000_000))


@mistake(r"cycle of waits\n *rank 0 waits for rank 1 in recv .*@one\n.* rank 0 in barrier @other")
def receive_against_a_barrier():
    if R == 0:
        jm.recv(1.0, 1).block_until_ready()  # one
    jm.barrier()  # other


@mistake(r"ZeroDivisionError: rank 1's own")
def one_rank_raises():
    if R == 1:
        raise ZeroDivisionError("rank 1's own")
    jm.barrier()


@mistake(r"ZeroDivisionError: everybody's")
def every_rank_raises():
    raise ZeroDivisionError("".join(["every", "body's"]))


@mistake(r"barrier @one; rank 1: exited|rank 1: exited.*barrier @one")
def one_rank_exits():
    if R == 1:
        sys.exit(3)
    jm.barrier()  # one


@mistake(r"[Ss]ignal:? 9|EXIT CODE: 9")
def one_rank_is_killed():
    jm.barrier()
    if R == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    jm.barrier()


@mistake(r"KeyboardInterrupt")
def interrupted_in_a_wait():
    if R != 0:
        linger()
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    jm.barrier()


@mistake(r"timeout_seconds has run out: after 1.* rank 0 waits for .* in barrier @one")
def timeout():
    jm.options(timeout_seconds=1)
    if R != 0:
        linger()
    jm.barrier()  # one


if __name__ == "__main__":
    import jax
    import jax.numpy as jnp
    from mpi4py import MPI

    import jaxmpi as jm

    R, N = jm.world.rank, jm.world.size
    print(f"began at {time.monotonic()}")
    globals()[sys.argv[1]]()

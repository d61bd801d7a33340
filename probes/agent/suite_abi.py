"""What the agent and the study's programs agree on.

Called with `loops` of 0, a program fills its arrays. Called with 1, it solves its whole problem
once, which is a round, and returns the answer. Every round and every rank gives the same one.
"""

MAX_RANKS = 8

# Slots of `state`, which is shared with the agent, so that it outlasts a killed process.
RANK = 0
RANKS = 1
FILE = 2
SWAP = 3  # The address of the kernel that trades messages with a peer.
CLOCK = 4  # Addresses of libc's functions.
SEND = 5
RECV = 6
PWRITE = 7
PREAD = 8
FDATASYNC = 9
FADVISE = 10
OUT_ADDRESS = 11  # The arguments of a swap.
OUT_BYTES = 12
IN_ADDRESS = 13
IN_BYTES = 14
BROKEN = 15  # Set once a connection has failed.
MESSAGES = 16
SENT_BYTES = 17
TALK_NS = 18
DISK_BYTES = 19
DISK_NS = 20
ROUNDS = 21  # From here on, the agent writes them.
LEAST_ANSWER = 22
MOST_ANSWER = 23
WALL_NS = 24  # Of the rounds alone.
CPU_NS = 25
MEMORY_BYTES = 26
TIMESPEC = 27  # Two slots.
SOCKETS = 29  # One for each rank.
STATE_SLOTS = SOCKETS + MAX_RANKS

/* Rank 0 computes, and rank 1 polls for its messages, asleep in between if there is an argument. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
  int me, word = 0;
  MPI_Request request;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  for (int step = 0; step < 10; step++) {
    if (me) {
      MPI_Irecv(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
      for (int done = 0; !done; MPI_Test(&request, &done, MPI_STATUS_IGNORE))
        if (argc > 1) usleep(200);
    } else {
      for (double until = MPI_Wtime() + 0.1; MPI_Wtime() < until;) continue;
      MPI_Send(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    }
  }
  return MPI_Finalize();
}

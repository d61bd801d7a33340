/* Prints the microseconds that one MPI call takes: a rank sends to itself, in bursts. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
  enum { BURSTS = 30, ROUNDS = 10000, CALLS = 4 };
  double in, out = 0, spent = 0;
  MPI_Request requests[2];
  MPI_Init(&argc, &argv);
  for (int burst = 0; burst < BURSTS; burst++) {
    double began = MPI_Wtime();
    for (int i = 0; i < ROUNDS; i++) {
      MPI_Irecv(&in, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, requests);
      MPI_Isend(&out, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, requests + 1);
      MPI_Wait(requests, MPI_STATUS_IGNORE);
      MPI_Wait(requests + 1, MPI_STATUS_IGNORE);
    }
    spent += MPI_Wtime() - began;
    usleep(20000);
  }
  printf("%g us a call\n", 1e6 * spent / BURSTS / ROUNDS / CALLS);
  return MPI_Finalize();
}

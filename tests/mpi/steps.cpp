// Steps of work, each ending with a message round the ring and a sum.
// Arguments are NAME=NUMBER: steps, work, bytes, and the ranks that are heavy or that crash.
#include <mpi.h>

#include <csignal>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

int main(int argc, char **argv) {
  std::map<std::string, long> set = {
      {"steps", 50}, {"work", 2000000}, {"bytes", 8}, {"heavy", -1}, {"crash", -1}, {"sum", 1}};
  for (std::string word : std::vector<std::string>(argv + 1, argv + argc))
    set.at(word.substr(0, word.find('='))) = std::stol(word.substr(word.find('=') + 1));
  int me, size, bytes = set["bytes"];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  std::vector<char> out(bytes), in(bytes);
  const long work = set["work"] * (me == set["heavy"] ? 3 : 1), steps = set["steps"];
  const bool crash = me == set["crash"], sum = set["sum"];
  if (!me) puts("begun"), fflush(stdout);
  double x = 1;
  for (long step = 0; step < steps; step++) {
    for (long i = 0; i < work; i++) x = x * 0.999 + 0.1;
    if (crash && step == steps / 2) raise(SIGKILL);
    MPI_Sendrecv(out.data(), bytes, MPI_BYTE, (me + 1) % size, 0, in.data(), bytes, MPI_BYTE,
                 (me + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (sum) MPI_Allreduce(MPI_IN_PLACE, &x, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  }
  if (!me) printf("ended at %.0f\n", x);
  return MPI_Finalize();
}

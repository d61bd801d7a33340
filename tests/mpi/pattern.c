/* A known pattern for four ranks. Each step sends to the next rank, with a size of its own. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#if MPI_VERSION >= 4 /* Some calls in their large-count forms. */
#define MPI_Issend MPI_Issend_c
#define MPI_Mrecv MPI_Mrecv_c
#define MPI_Sendrecv MPI_Sendrecv_c
#define MPI_Gatherv MPI_Gatherv_c
#define MPI_Alltoallv MPI_Alltoallv_c
typedef MPI_Count count;
typedef MPI_Aint place;
#else
typedef int count, place;
#endif

#define W MPI_COMM_WORLD
#define MANY 40
static char out[1 << 20], in[MANY][1 << 10], big[1 << 20];

int main(int argc, char **argv) {
  int me, size, flag = 0, index, done, indices[MANY], one = 1, all[4], mine[4] = {0};
  count counts[4] = {1, 1, 1, 1};
  place places[4] = {0, 1, 2, 3};
  MPI_Request r[MANY], s[MANY];
  MPI_Status status;
  MPI_Message message;
  MPI_Datatype triple;
  MPI_Comm half, twin, between, copies[2];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(W, &me), MPI_Comm_size(W, &size);
  int next = (me + 1) % size, last = (me + size - 1) % size;

  /* 1 message, 1,000,000 bytes: too large to go before its receiver is there. */
  if (me % 2) MPI_Recv(big, sizeof big, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, W, &status);
  MPI_Send(out, 1000000, MPI_BYTE, next, 1, W);
  if (!(me % 2)) MPI_Recv(big, sizeof big, MPI_BYTE, last, 1, W, &status);
  if (status.MPI_SOURCE != last) abort();

  /* 1, 48: a derived type. */
  MPI_Type_vector(3, 1, 2, MPI_DOUBLE, &triple), MPI_Type_commit(&triple);
  MPI_Sendrecv(out, 2, triple, next, 2, big, 2, triple, last, 2, W, MPI_STATUS_IGNORE);

  /* 4 x 40, 4 x 4,000: each way of completing many requests. */
  for (int way = 0; way < 4; way++) {
    for (int i = 0; i < MANY; i++) MPI_Irecv(in[i], 1000, MPI_BYTE, last, 3, W, r + i);
    for (int i = 0; i < MANY; i++) MPI_Isend(out, 100, MPI_BYTE, next, 3, W, s + i);
    for (int left = MANY; left; left -= done) {
      done = 1;
      if (way == 0) MPI_Wait(r + left - 1, MPI_STATUS_IGNORE);
      if (way == 1) MPI_Testany(MANY, r, &index, &done, MPI_STATUS_IGNORE);
      if (way == 2) MPI_Waitsome(MANY, r, &done, indices, MPI_STATUSES_IGNORE);
      if (way == 3) MPI_Testall(MANY, r, &done, MPI_STATUSES_IGNORE), done = done ? MANY : 0;
    }
    MPI_Waitall(MANY, s, MPI_STATUSES_IGNORE);
  }

  /* 3, 21: persistent requests. */
  MPI_Recv_init(big, 7, MPI_BYTE, last, 4, W, r), MPI_Send_init(out, 7, MPI_BYTE, next, 4, W, r + 1);
  for (int i = 0; i < 3; i++) MPI_Startall(2, r), MPI_Waitall(2, r, MPI_STATUSES_IGNORE);
  MPI_Wait(r, MPI_STATUS_IGNORE), MPI_Request_free(r), MPI_Request_free(r + 1);

  /* 2, 22: probes. */
  MPI_Issend(out, 11, MPI_BYTE, next, 5, W, s), MPI_Isend(out, 11, MPI_BYTE, next, 6, W, s + 1);
  MPI_Mprobe(last, 5, W, &message, MPI_STATUS_IGNORE);
  MPI_Mrecv(big, 11, MPI_BYTE, &message, MPI_STATUS_IGNORE);
  while (!flag) MPI_Iprobe(MPI_ANY_SOURCE, 6, W, &flag, &status);
  MPI_Recv(big, 11, MPI_BYTE, status.MPI_SOURCE, 6, W, MPI_STATUS_IGNORE);
  MPI_Waitall(2, s, MPI_STATUSES_IGNORE);

  /* None. */
  MPI_Send(out, 5, MPI_BYTE, MPI_PROC_NULL, 0, W);
  MPI_Recv(big, 5, MPI_BYTE, MPI_PROC_NULL, 0, W, MPI_STATUS_IGNORE);
  MPI_Irecv(big, 5, MPI_BYTE, last, 99, W, r), MPI_Cancel(r), MPI_Wait(r, MPI_STATUS_IGNORE);

  /* 2, 30, to the opposite rank: in reversed halves and their twins, received out of order. */
  MPI_Comm_split(W, me % 2, -me, &half), MPI_Comm_dup(half, &twin);
  MPI_Isend(out, 10, MPI_BYTE, me / 2, 7, half, s), MPI_Isend(out, 20, MPI_BYTE, me / 2, 7, twin, s + 1);
  MPI_Recv(big, 20, MPI_BYTE, me / 2, 7, twin, MPI_STATUS_IGNORE);
  MPI_Recv(big, 10, MPI_BYTE, me / 2, 7, half, MPI_STATUS_IGNORE);
  MPI_Waitall(2, s, MPI_STATUSES_IGNORE);

  /* 2, 3: on two copies that were made without blocking, received out of order. */
  MPI_Comm_idup(W, copies, r), MPI_Comm_idup(W, copies + 1, r + 1);
  MPI_Waitall(2, r, MPI_STATUSES_IGNORE);
  for (int i = 0; i < 2; i++) MPI_Isend(out, 1 + i, MPI_BYTE, next, 7, copies[i], s + i);
  for (int i = 2; i--;) MPI_Recv(big, 2, MPI_BYTE, last, 7, copies[i], MPI_STATUS_IGNORE);
  MPI_Waitall(2, s, MPI_STATUSES_IGNORE);

  /* 1, 13, to rank me ^ 1: between the halves. */
  MPI_Intercomm_create(half, 0, W, 3 - me % 2, 8, &between);
  MPI_Sendrecv_replace(big, 13, MPI_BYTE, 1 - me / 2, 9, 1 - me / 2, 9, between, &status);
  MPI_Barrier(between);

  /* Arguments that do not count on a rank may be anything. */
  MPI_Datatype none = MPI_DATATYPE_NULL;
  MPI_Allreduce(MPI_IN_PLACE, &one, 1, MPI_INT, MPI_SUM, half);
  MPI_Bcast(big, 64, MPI_BYTE, 1, twin);
  MPI_Gatherv(me ? &one : MPI_IN_PLACE, 1, me ? MPI_INT : none, all, me ? NULL : counts,
              me ? NULL : places, me ? none : MPI_INT, 0, W);
  MPI_Scatter(all, 1, me ? none : MPI_INT, me ? &one : MPI_IN_PLACE, 1, me ? MPI_INT : none, 0, W);
  MPI_Allgather(MPI_IN_PLACE, 1, none, all, 1, MPI_INT, W);
  MPI_Alltoallv(mine, counts, places, MPI_INT, all, counts, places, MPI_INT, W);
  MPI_Iallreduce(&me, &one, 1, MPI_INT, MPI_SUM, W, r), MPI_Wait(r, MPI_STATUS_IGNORE);
  MPI_Comm_free(&twin), MPI_Comm_free(&between), MPI_Comm_free(&half);
  if (!me) printf("sum %d\n", one);
  return MPI_Finalize();
}

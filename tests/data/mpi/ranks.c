/* Each rank says where it runs, and what all ranks add up to. With an argument, it then waits for that file. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("node %s rank %d of %d sum %d on %s\n", getenv("BTRUN_NODE"), rank, size, sum, getenv("BTRUN_HOST"));
    fflush(stdout);
    while (argc > 1 && access(argv[1], F_OK) != 0) {
        usleep(20000);
    }
    return MPI_Finalize();
}

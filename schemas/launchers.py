"""The variables by which job launchers tell a process its place. The collector stores them all."""

# The innermost launcher first: under `srun torchrun` or `salloc mpirun`, Slurm counts nodes.
RANK = (
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "MV2_COMM_WORLD_RANK",
    "SLURM_PROCID",
)
SIZE = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")
JOB = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID")
# Tells the runs within a job apart. Under mpirun, only the other hosts' ranks have a Slurm step.
LAUNCH = ("PMIX_NAMESPACE", "SLURM_STEP_ID", "TORCHELASTIC_RUN_ID")

"""The study's programs. The parallel ones borrow their patterns from NAS EP, CG, MG and IS."""

from nodescope.probes.suite import cg, ep, mg, sequential, sort

PROGRAMS = {
    program.name: program
    for program in (*sequential.PROGRAMS, ep.PROGRAM, mg.PROGRAM, cg.PROGRAM, sort.PROGRAM)
}

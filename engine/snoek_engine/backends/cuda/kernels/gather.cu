// y[outer][picks][run] from x[outer][choices][run]. An index out of range sets the status.

KERNEL gather(
    const ITEM* x, const INDEX* indices, ITEM* y, i64 choices, i64 picks, i64 run, i64 count,
    int* status
) {
    const unsigned at = thread_index(), row = at / (unsigned)run;
    if (at >= count) return;
    const i64 given = indices[row % (unsigned)picks], index = given < 0 ? given + choices : given;
    if (index < 0 || index >= choices) *status = 1;
    else y[at] = x[(row / (unsigned)picks * choices + index) * run + at % (unsigned)run];
}

import dask
import dask.array as da

from dasksphere.labels.result import Result, Variable


class Doubled(Result):
    once = Variable("A lazy value")
    twice = Variable("One computed from it")


def test_one_variable_may_be_computed_from_another():
    once = da.ones(3).sum() + 1
    result = Doubled(once=once, twice=2 * once)
    for computed in (result.compute(), result.persist().compute(), dask.compute(result, once)[0]):
        assert (computed.once, computed.twice) == (4, 8)

"""Operations on the values of a GraphBuilder. Arithmetic, comparisons, `@` and slicing are operators of Value."""

from fusile._core.ops import *  # noqa: F403

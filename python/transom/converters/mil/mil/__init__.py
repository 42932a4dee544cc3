from transom._mil.builder import Builder
from transom._mil.program import Program, get_new_symbol
from transom._mil.var import Symbol, Var
from transom.converters.mil.mil import scope, types

__all__ = ["Builder", "Program", "Symbol", "Var", "get_new_symbol", "scope", "types"]

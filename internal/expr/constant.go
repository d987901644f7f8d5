package expr

// Constant reports whether the expression was worked out when it was compiled, so that every row of a run gets the same value.
func (e *Expr) Constant() bool { return e.root.value != nil }

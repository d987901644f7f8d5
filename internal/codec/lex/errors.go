package lex

import "errors"

// ErrNull is the fault of a null where none may be.
var ErrNull = errors.New("the value is missing, but the column is declared not null")

// ColumnError is the fault of one value. It is put into words only when asked, which keeps rejects cheap.
type ColumnError struct {
	Column string
	Err    error
}

func (e *ColumnError) Error() string { return "column " + e.Column + ": " + e.Err.Error() }

func (e *ColumnError) Unwrap() error { return e.Err }

package json

// EFTL is set by dialect_test.go, since the package that has this dialect imports this one.
var EFTL Options

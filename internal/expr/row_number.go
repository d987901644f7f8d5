package expr

import "github.com/jobrun/jobrun/schema"

// RowNumberColumn is the column that row_number() reads. A component that numbers its rows adds it to the scope.
const RowNumberColumn = "row_number()"

func rowFunctions() []function {
	return []function{{
		"row_number()", "In a `map`, the row's place in the map's input, from 1. Behind an input that gives each row to one run only, " +
			"the numbers go on from run to run.", "row_number()", "1", (*checker).rowNumber,
	}}
}

func (c *checker) rowNumber([]*node) *node {
	if c.Schema == nil || schema.IndexOf(c.Schema, RowNumberColumn) < 0 {
		c.refuse("row_number() works only in a map; give the rows such a column there first")
	}
	return c.column(RowNumberColumn)
}

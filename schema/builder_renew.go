package schema

// Renew empties a builder and gives it new memory, with room for the given
// number of rows. What Finish returned stays valid. For a batch of a few rows
// this is much cheaper than a new builder.
func (b *Builder) Renew(rows int) {
	renew(&b.Bools, rows)
	renew(&b.Int32s, rows)
	renew(&b.Int64s, rows)
	renew(&b.Float32s, rows)
	renew(&b.Float64s, rows)
	renew(&b.Decimals, rows)
	if b.Offsets != nil {
		b.Data, b.Offsets = nil, make([]int32, 1, rows+1)
	}
	b.structs, b.nulls = 0, b.nulls[:0]
	for _, child := range b.Children {
		child.Renew(rows)
	}
}

func renew[T any](values *[]T, rows int) {
	if *values != nil {
		*values = make([]T, 0, rows)
	}
}

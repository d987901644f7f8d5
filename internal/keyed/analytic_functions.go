package keyed

import "github.com/jobrun/jobrun/schema"

// newFunction also says how many rows before the current one the function may read.
func newFunction(a *Analysis, call WindowCall, t *tape) (f function, lookback int64) {
	switch call.Name {
	case "row_number", "rank", "dense_rank":
		return &ranking{name: call.Name}, 0
	case "percent_rank", "cume_dist", "ntile":
		return &share{call: call, partition: newEnder(t, newPartition), peers: newEnder(t, newPeers)}, 0
	case "lag":
		call.Frame = Frame{Start: Bound{Offset: -call.N}, End: Bound{Offset: -call.N}}
		switch {
		case call.N == 0:
			call.IgnoreNulls = false
		case call.IgnoreNulls && call.N > 0:
			call.Frame, call.N = Frame{Start: Bound{Offset: -Unbounded}, End: Bound{Offset: -1}}, -call.N
		case call.IgnoreNulls:
			call.Frame, call.N = Frame{Start: Bound{Offset: 1}, End: Bound{Offset: Unbounded}}, -call.N
		}
		if !call.IgnoreNulls {
			call.N = 1
		}
	case "first":
		call.N = 1
	case "last":
		call.N = -1
	}
	frame := call.Frame
	framer := newFramer(frame, a.Order, t)
	lookback = max(0, -frame.Start.Offset)
	if frame.Range {
		lookback = Unbounded
	}
	if call.N != 0 && call.Filter == nil {
		walker := valueWalker{cursor: cursor{tape: t}, column: call.Columns[0]}
		return &nthValue{call: call, framer: framer, source: cursor{tape: t}, edge: walker, found: walker}, lookback
	}
	if frame.Start.Offset == -Unbounded && frame.End.Compared == nil { // each row is added once
		lookback = max(0, -frame.End.Offset)
	}
	return newFramedTotal(call, framer, t), lookback
}

// ranking is row_number, rank and dense_rank.
type ranking struct {
	name  string
	dense int64
}

func (r *ranking) evaluate(s *stretch) outcome {
	ranks := make([]int64, len(s.peers))
	switch r.name {
	case "row_number":
		for i, partition := range s.partitions {
			ranks[i] = s.from + int64(i) - partition + 1
		}
	case "rank":
		for i, partition := range s.partitions {
			ranks[i] = s.peers[i] - partition + 1
		}
	default:
		for i, partition := range s.partitions {
			row := s.from + int64(i)
			r.dense = r.dense*bit(row != partition) + bit(row == s.peers[i])
			ranks[i] = r.dense
		}
	}
	return outcome{values: schema.WrapValues(schema.Long, ranks, nil)}
}

// share is percent_rank, cume_dist and ntile, which need the size of the partition.
type share struct {
	call             WindowCall
	partition, peers *ender
}

func (f *share) evaluate(s *stretch) outcome {
	var buckets []int64
	var shares []float64
	if f.call.Name == "ntile" {
		buckets = make([]int64, len(s.peers))
	} else {
		shares = make([]float64, len(s.peers))
	}
	for i, first := range s.partitions {
		row := s.from + int64(i)
		size := f.partition.after(row, Unbounded) - first
		switch f.call.Name {
		case "percent_rank":
			shares[i] = float64(s.peers[i]-first) / float64(max(size-1, 1))
		case "cume_dist":
			shares[i] = float64(f.peers.after(row, Unbounded)-first) / float64(size)
		default:
			buckets[i] = bucket(row-first, size, f.call.N)
		}
	}
	if buckets != nil {
		return outcome{values: schema.WrapValues(schema.Long, buckets, nil)}
	}
	return outcome{values: schema.WrapValues(schema.Double, shares, nil)}
}

// bucket divides rows evenly. The first buckets take one more each if rows are left over.
func bucket(place, rows, buckets int64) int64 {
	size, larger := rows/buckets, rows%buckets
	if place < larger*(size+1) {
		return place/(size+1) + 1
	}
	return (place-larger)/size + 1
}

// nthValue picks the Nth row of each frame, counted from the end if N is negative.
// It is nth_value, first_value and last_value, and with a frame of their own, lag and lead.
type nthValue struct {
	call   WindowCall
	framer framer
	source cursor
	// With IgnoreNulls, edge follows the end of the frame that is counted from, and found the row that is picked.
	edge, found valueWalker
	index       []int32
}

func (f *nthValue) evaluate(s *stretch) outcome {
	starts, ends := f.framer.frames(s)
	values, column := schema.NewBuilder(f.call.Args[0], len(starts)), f.call.Columns[0]
	f.index = resize(f.index, len(starts))
	count, previous := int32(0), int64(none)
	for i, start := range starts {
		row := f.pick(s.partitions[i], start, ends[i])
		switch {
		case row >= start && row < ends[i]:
			if row != previous {
				f.source.seek(row)
				values.AppendFrom(f.source.columns[column], int(row-f.source.first))
				count, previous = count+1, row
			}
			f.index[i] = count - 1
		case len(f.call.Columns) > 1:
			values.AppendFrom(s.columns[f.call.Columns[1]], int(s.from-s.first)+i)
			f.index[i], count, previous = count, count+1, int64(none)
		default:
			f.index[i] = none
		}
	}
	return outcome{values: values.Finish(), index: f.index}
}

// pick returns a row outside the frame if the frame has too few.
func (f *nthValue) pick(partition, start, end int64) int64 {
	from, steps := start, f.call.N-1
	if f.call.N < 0 {
		from, steps = end, f.call.N
	}
	if !f.call.IgnoreNulls {
		return from + steps
	}
	if f.edge.partition != partition {
		f.edge.restart(partition)
		f.found.restart(partition)
	}
	f.edge.walkTo(from)
	return f.found.find(f.edge.count+steps, end)
}

// valueWalker moves through a partition, and counts the values that are not null before its row.
type valueWalker struct {
	cursor
	column               int
	partition, at, count int64
}

func (w *valueWalker) restart(partition int64) { w.partition, w.at, w.count = partition, partition, 0 }

func (w *valueWalker) counts(row int64) int64 {
	w.seek(row)
	return bit(w.columns[w.column].IsValid(int(row - w.first)))
}

func (w *valueWalker) walkTo(row int64) {
	for ; w.at < row; w.at++ {
		w.count += w.counts(w.at)
	}
	for ; w.at > row; w.at-- {
		w.count -= w.counts(w.at - 1)
	}
}

// find returns the row of the value that has so many before it. If there is none before end, it returns end or more.
func (w *valueWalker) find(count, end int64) int64 {
	if count < 0 {
		return end
	}
	for w.count > count {
		w.walkTo(w.at - 1)
	}
	for w.at < end && w.count+w.counts(w.at) <= count {
		w.walkTo(w.at + 1)
	}
	return w.at
}

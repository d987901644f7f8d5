package keyed

import (
	"bytes"
	"slices"

	"github.com/jobrun/jobrun/internal/spill"
)

// Top asks for the rows that a ranking call numbers up to N. No call of the analysis may look ahead.
type Top struct {
	Call int
	N    int64
}

// fifo is a list of numbered items. Its zero value is empty.
type fifo struct{ first, last, len int32 }

// fifos links the items of many lists.
type fifos struct {
	items numbers
	next  paged[int32]
}

func (f *fifos) push(list *fifo, item int32) {
	f.next.set(item, none)
	if list.len == 0 {
		list.first = item
	} else {
		*f.next.at(list.last) = item
	}
	list.last, list.len = item, list.len+1
}

// pop removes the first item. Its number stays in use until it is given back.
func (f *fifos) pop(list *fifo) int32 {
	item := list.first
	list.first, list.len = *f.next.at(item), list.len-1
	return item
}

// appendFirst appends the first n items of a list.
func (f *fifos) appendFirst(items []int32, list fifo, n int32) []int32 {
	for range n {
		items = append(items, f.pop(&list))
	}
	return items
}

func (f *fifos) size() int64 { return f.items.size() + f.next.size() }

// leaders keeps the rows that may be among the first of their partition, so that only those are sorted.
// A partition collects twice as many as it needs, and is then cut back.
type leaders struct {
	ranking string
	n       int64

	partitions numbering
	lists      paged[leaderList]
	fifos
	keys, rows cells
	// changed lists the partitions that have taken a row. Only a [Leaderboard] ever empties it.
	changed []int32
	// ids has the partition of each row that is being added.
	ids           []int32
	chosen, taken []int32 // scratch
}

type leaderList struct {
	fifo
	// kept is the length after the last cut. If that filled the top, cutoff is its last item plus one.
	kept, cutoff int32
	changed      bool
}

func (a *Analyzer) newLeaders() *leaders {
	if a.Top == nil {
		return nil
	}
	return &leaders{ranking: a.Calls[a.Top.Call].Name, n: max(a.Top.N, 1)}
}

// number sets ids, where no partition is ever forgotten.
func (l *leaders) number(partitions *Keys) {
	defer partitions.release()
	l.ids = resize(l.ids, partitions.count)
	l.chosen = l.partitions.add(partitions, l.ids, l.chosen[:0])
}

func (l *leaders) add(keys *Rows, encode func(rows []int32) *Rows) {
	defer keys.Release()
	l.lists.grow(l.partitions.ids.next)
	l.chosen = l.chosen[:0]
	for row, id := range l.ids {
		if l.admits(l.lists.at(id), keys.At(row)) {
			l.chosen = append(l.chosen, int32(row))
		}
	}
	if len(l.chosen) == 0 {
		return
	}
	rows := encode(l.chosen)
	defer rows.Release()
	// A list stays in order of arrival among equal keys, which decides their row numbers.
	for i, row := range l.chosen {
		list, key := l.lists.at(l.ids[row]), keys.At(int(row))
		if !l.admits(list, key) {
			continue
		}
		l.keep(list, key, rows.At(i))
		if !list.changed {
			list.changed, l.changed = true, append(l.changed, l.ids[row])
		}
		if int64(list.len) >= 2*max(l.n, int64(list.kept)) {
			l.cut(list)
		}
	}
}

func (l *leaders) keep(list *leaderList, key, row []byte) {
	item := l.items.take()
	l.keys.set(item, key)
	l.rows.set(item, row)
	l.push(&list.fifo, item)
}

func (l *leaders) drop(item int32) {
	l.keys.set(item, nil)
	l.rows.set(item, nil)
	l.items.give(item)
}

func (l *leaders) admits(list *leaderList, key []byte) bool {
	return list.cutoff == 0 || int64(bytes.Compare(key, l.keys.get(list.cutoff-1))) < bit(l.ranking != "row_number")
}

func (l *leaders) cut(list *leaderList) {
	l.taken = l.appendFirst(l.taken[:0], list.fifo, list.len)
	slices.SortStableFunc(l.taken, func(a, b int32) int { return bytes.Compare(l.keys.get(a), l.keys.get(b)) })
	*list = leaderList{changed: list.changed}
	var rank, lastKept int64
	for i, item := range l.taken {
		switch {
		case i > 0 && l.ranking != "row_number" && bytes.Equal(l.keys.get(item), l.keys.get(l.taken[i-1])):
		case l.ranking == "dense_rank":
			rank++
		default:
			rank = int64(i + 1)
		}
		if rank > l.n {
			l.drop(item)
			continue
		}
		l.push(&list.fifo, item)
		lastKept = rank
	}
	list.kept = list.len
	if lastKept == l.n || l.ranking == "rank" && int64(list.len) >= l.n {
		list.cutoff = list.last + 1
	}
}

func (l *leaders) size() int64 {
	return l.partitions.size() + l.lists.size() + l.fifos.size() + l.keys.size() + l.rows.size()
}

// sortLeaders hands the leaders to the sorter, and starts anew.
func (a *Analyzer) sortLeaders() error {
	l := a.top
	if l == nil || l.items.next == 0 {
		return nil
	}
	a.top = a.newLeaders()
	var items []int32
	for _, id := range l.changed {
		list := l.lists.at(id)
		items = l.appendFirst(items, list.fifo, list.len)
	}
	return l.sortInto(a.sorter, items)
}

func (l *leaders) sortInto(sorter *Sorter, items []int32) error {
	for chunk := range slices.Chunk(items, 2*batchRows) {
		slices.SortStableFunc(chunk, func(a, b int32) int { return bytes.Compare(l.keys.get(a), l.keys.get(b)) })
		var block []byte
		for _, item := range chunk {
			block = spill.AppendEntry(block, l.keys.get(item), l.rows.get(item))
		}
		if err := sorter.Add([][]byte{block}, len(chunk)); err != nil {
			return err
		}
	}
	return nil
}

package transform

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/internal/spill"
)

// partitionJoin joins partitions of a [diskJoin], one after another.
type partitionJoin struct {
	*diskJoin
	room int64
}

// partitionResults has series of results, and of the rows that the table gives alone, which have their numbers for keys.
type partitionResults struct{ pairs, own []*spill.Series }

func gatherResults(parts []partitionResults) (all partitionResults) {
	for _, part := range parts {
		all.pairs, all.own = append(all.pairs, part.pairs...), append(all.own, part.own...)
	}
	return all
}

// combine leaves one series of each kind.
func (r partitionResults) combine(into *spill.File) (partitionResults, error) {
	pairs, err := spill.Combine(r.pairs, into)
	if err != nil {
		return r, err
	}
	own, err := spill.Combine(r.own, into)
	return partitionResults{[]*spill.Series{pairs}, []*spill.Series{own}}, err
}

// loadedBytes is about what entries of the table take while they are probed: as they were read, as columns, and in the index.
func loadedBytes(bytes, entries int64) int64 {
	const slice = 24
	return 2*bytes + entries*(slice+keyed.JoinIndexBytes)
}

// join gives at most one series of each kind.
//
// It divides a partition that is too large, unless that has not helped with the one of so many bytes that it comes from.
// One that still does not fit, because of a very frequent key, is loaded in pieces, and each is probed with all its rows.
func (w partitionJoin) join(
	ctx context.Context, tables, probes *spill.Partitions, part int, parentBytes int64, into *spill.File,
) (partitionResults, error) {
	const levels = 4
	table := &tables.Parts[part]
	if loadedBytes(table.Bytes, table.Entries) <= w.room {
		return w.joinPieces(ctx, table, &probes.Parts[part], into) // in one piece, or none
	}
	scratch := &spill.File{Dir: w.run.Dir}
	defer scratch.Close()
	var results partitionResults
	var err error
	if table.Bytes > parentBytes/2 || tables.Level == levels {
		results, err = w.joinPieces(ctx, table, &probes.Parts[part], scratch)
	} else {
		results, err = w.joinFiner(ctx, tables, probes, part, scratch)
	}
	if err != nil {
		return results, err
	}
	return results.combine(into)
}

func (w partitionJoin) joinFiner(
	ctx context.Context, tables, probes *spill.Partitions, part int, into *spill.File,
) (partitionResults, error) {
	finerTables, tablesErr := tables.Split(part)
	finerProbes, probesErr := probes.Split(part)
	err := cmp.Or(tablesErr, probesErr)
	defer finerTables.Close()
	defer finerProbes.Close()
	var joined [spill.Fanout]partitionResults
	for i := 0; i < len(joined) && err == nil; i++ {
		joined[i], err = w.join(ctx, finerTables, finerProbes, i, tables.Parts[part].Bytes, into)
	}
	return gatherResults(joined[:]), err
}

func (w partitionJoin) joinPieces(
	ctx context.Context, table, probes *spill.Series, into *spill.File,
) (partitionResults, error) {
	var results partitionResults
	next := table.Reader()
	for left := table.Entries; left > 0 && ctx.Err() == nil; {
		piece, err := w.loadPiece(next, left)
		if err != nil {
			return results, err
		}
		left -= int64(len(piece.payloads))
		pairs, own := &spill.Series{File: into}, &spill.Series{File: into}
		if err := piece.probeAll(ctx, probes, pairs); err != nil {
			return results, err
		}
		var number [numberBytes]byte
		for row := range piece.ownRows {
			binary.BigEndian.PutUint64(number[:], piece.numbers[row])
			own.Add(number[:], piece.payloads[row])
		}
		if err := cmp.Or(pairs.Seal(), own.Seal()); err != nil {
			return results, err
		}
		results.pairs, results.own = append(results.pairs, pairs), append(results.own, own)
	}
	return results, nil
}

// tablePiece is a table of some entries. It leaves their payloads encoded, since these go to disk again.
type tablePiece struct {
	*lookupTable
	payloads [][]byte
	numbers  []uint64
	// instants is set for an as-of join.
	instants []int64
}

// entryBlock is a block of entries of one side, decoded up to any payload.
type entryBlock struct {
	columns    []arrow.Array
	numbers    []uint64
	keys, rest [][]byte
}

// decode keeps the slices of the last block, but not its columns.
func (b *entryBlock) decode(block []byte, keys int, fields []arrow.Field) {
	b.numbers, b.keys, b.rest = b.numbers[:0], b.keys[:0], b.rest[:0]
	for len(block) > 0 {
		var key, row []byte
		key, row, block = spill.SplitEntry(block)
		b.numbers = append(b.numbers, binary.BigEndian.Uint64(row))
		b.keys, b.rest = append(b.keys, key), append(b.rest, row[numberBytes:])
	}
	b.columns = append(keyed.Decode(fields[:keys], b.keys), keyed.Decode(fields[keys:], b.rest)...)
}

// loadPiece reads blocks until the room is full, or the entries that are left are all read.
func (w partitionJoin) loadPiece(next func() ([]byte, error), left int64) (*tablePiece, error) {
	expected := min(left, w.room/loadedBytes(spill.EntryHeader+numberBytes, 1))
	piece := &tablePiece{lookupTable: newLookupTable(w.Lookup, nil)}
	piece.payloads, piece.numbers = make([][]byte, 0, expected), make([]uint64, 0, expected)
	_, tested := w.on.reads(keyed.Right)
	fields := slices.Concat(w.theirs.fields(), tested)
	var entries entryBlock
	for size := int64(0); size < w.room && int64(len(piece.numbers)) < left; {
		block, err := next()
		if err != nil {
			return nil, err
		}
		entries.decode(block, len(w.Keys), fields)
		piece.addOwn(entries.columns, len(entries.numbers))
		piece.payloads, piece.numbers = append(piece.payloads, entries.rest...), append(piece.numbers, entries.numbers...)
		if w.AsOf != nil {
			piece.instants = append(piece.instants, w.rules.Instants(entries.columns[len(w.Keys)])...)
		}
		size += loadedBytes(int64(len(block)), int64(len(entries.numbers)))
	}
	keys := slices.Clone(piece.columns[:len(w.Keys)])
	if err := piece.finish(); err != nil {
		return nil, err
	}
	if w.match == keyed.MatchUnique && w.on == nil && piece.all.Next != nil {
		first := slices.IndexFunc(piece.all.Next, func(next int32) bool { return next != keyed.NoMatch })
		row := piece.all.Next[first]
		place := fmt.Sprintf("the table at its row %d", piece.numbers[row]+1)
		return nil, w.errRepeated(place, gatherColumns(keys, []int32{row}), 0)
	}
	return piece, nil
}

// probeAll writes the results of a partition's rows, in their order.
func (t *tablePiece) probeAll(ctx context.Context, probes, results *spill.Series) error {
	l := t.of
	_, tested := l.on.reads(keyed.Left)
	fields, next := slices.Concat(l.mine.fields(), tested), probes.Scanner()
	var entries entryBlock
	var key []byte
	match, failure := []byte{resultMatch}, []byte{resultFailure}
	for {
		block, err := next()
		if len(block) == 0 {
			return err
		}
		entries.decode(block, len(l.Keys), fields)
		p := t.probe(l.keysOf(entries.columns, len(entries.numbers)), entries.columns[len(l.mine):])
		for !p.done() {
			if ctx.Err() != nil || results.Err() != nil {
				return results.Err()
			}
			m := p.next()
			if l.kind().filtersTable() {
				m.rows = nil
			}
			t.warm(m.found[:len(m.rows)])
			for pair := 0; pair < len(m.rows) || len(m.failed) > 0; {
				if len(m.failed) > 0 && (pair == len(m.rows) || m.failed[0].Row <= int(m.rows[pair])) {
					key = t.appendRank(key[:0], entries.numbers[m.failed[0].Row], m.failed[0].found)
					results.Add(key, failure, []byte(m.failed[0].Err.Error()))
					m.failed = m.failed[1:]
					continue
				}
				key = t.appendRank(key[:0], entries.numbers[m.rows[pair]], m.found[pair])
				results.Add(key, match, t.payloads[m.found[pair]])
				pair++
			}
		}
	}
}

// warm stands in for the prefetch that Go lacks. Its result only keeps the reads from being optimised away.
//
//go:noinline
func (t *tablePiece) warm(found []int32) (sum byte) {
	for _, row := range found {
		if payload := t.payloads[row]; len(payload) > 0 {
			sum += payload[0] + payload[len(payload)-1]
		}
	}
	return sum
}

// appendRank appends the key of a result. Of equal keys a merge gives that of the earlier piece first,
// so more than the place is needed only where a later row of the table can be the better match.
func (t *tablePiece) appendRank(dst []byte, place uint64, found int32) []byte {
	dst = binary.BigEndian.AppendUint64(dst, place)
	if t.instants != nil {
		dst = binary.BigEndian.AppendUint64(dst, ^(uint64(t.instants[found]) ^ 1<<63))
	}
	if t.instants != nil || t.of.rules.Reverse {
		dst = binary.BigEndian.AppendUint64(dst, ^t.numbers[found])
	}
	return dst
}

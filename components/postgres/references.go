package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/internal/codec"
)

// In a table that refers to itself, a row may refer to a later one. The server checks a foreign key at the end of
// a statement, so such rows must go in one statement with those that they refer to, and without any bad row.

// selfReference is a foreign key from a table to itself, all of whose columns are in the input.
type selfReference struct {
	constraint string
	// from and to are the quoted names of the referring columns and of those referred to.
	from, to []string
	// readable says that the user may read the table.
	readable bool
}

const listSelfReferences = `SELECT conname, has_table_privilege($2::regclass, 'SELECT'),
	string_agg(f.attname, E'\n' ORDER BY n), string_agg(t.attname, E'\n' ORDER BY n)
FROM pg_constraint c CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY k(referring, referred, n)
JOIN pg_attribute f ON f.attrelid = conrelid AND f.attnum = referring
JOIN pg_attribute t ON t.attrelid = confrelid AND t.attnum = referred
WHERE conrelid = ANY ($1) AND confrelid = ANY ($1) AND conparentid = 0 GROUP BY c.oid, conname`

func (f *tableFacts) findSelfReferences(ctx context.Context, session *conn, table string) error {
	found, err := session.query(ctx, listSelfReferences, f.familyArray(), table)
	for _, row := range found {
		from, to := strings.Split(row[2], "\n"), strings.Split(row[3], "\n")
		if slices.ContainsFunc(slices.Concat(from, to), func(name string) bool { return f.column(name) == nil }) {
			continue
		}
		for i := range from {
			from[i], to[i] = quoteName(from[i]), quoteName(to[i])
		}
		f.selfReferences = append(f.selfReferences, selfReference{constraint: row[0], from: from, to: to, readable: row[1] == "t"})
	}
	return err
}

// orphanStatements find the rows that refer, however indirectly, to one that is neither among them nor in the table.
type orphanStatements struct {
	// fill takes the rows as COPY data, and list gives the places of those rows, from 1.
	fill, list string
}

func (p *writePlan) orphanStatements(declarations []string, columns, format string) orphanStatements {
	var links []string
	for _, r := range p.facts.selfReferences {
		if !r.readable {
			return orphanStatements{}
		}
		from, to := "(c."+strings.Join(r.from, ", c.")+")", "(p."+strings.Join(r.to, ", p.")+")"
		links = append(links, fmt.Sprintf(`SELECT c.jobrun_place, p.jobrun_place FROM jobrun_waiting c LEFT JOIN jobrun_waiting p
			ON %s = %s WHERE %[1]s IS NOT NULL AND NOT EXISTS (SELECT FROM %[3]s p WHERE %[1]s = %[2]s)`, from, to, p.table))
	}
	return orphanStatements{
		fill: fmt.Sprintf(`CREATE TEMPORARY TABLE jobrun_waiting (jobrun_place serial, %s);
			COPY jobrun_waiting (%s) FROM STDIN (FORMAT %s); ANALYZE jobrun_waiting;`,
			strings.Join(declarations, ", "), columns, format),
		list: `WITH RECURSIVE jobrun_link(child, parent) AS (` + strings.Join(links, " UNION ALL ") + `), orphan(place) AS (
			SELECT child FROM jobrun_link WHERE parent IS NULL UNION SELECT child FROM jobrun_link JOIN orphan ON parent = place)
			SELECT string_agg(place::text, ' ') FROM orphan; DROP TABLE jobrun_waiting;`,
	}
}

// findOrphans takes rows whose values the server has been able to read.
func (w *writer) findOrphans(ctx context.Context, encoded *codec.Messages, rows []int) (map[int]bool, error) {
	orphans, statements := map[int]bool{}, w.output.statements.orphans
	if statements.fill == "" {
		return orphans, nil
	}
	if err := w.copyIn(ctx, statements.fill, encoded, rows); err != nil {
		return nil, err
	}
	places, err := w.session.exec(ctx, guarded(statements.list))
	if err != nil {
		return nil, err
	}
	for text := range strings.FieldsSeq(places) {
		place, err := strconv.Atoi(text)
		if err != nil {
			return nil, err
		}
		orphans[rows[place-1]] = true
	}
	return orphans, nil
}

// writeAll is write for rows after which none will come that they could refer to.
func (w *writer) writeAll(ctx context.Context, encoded *codec.Messages, rows []int, refuse refuser) error {
	if w.output.facts.selfReferences == nil {
		return w.write(ctx, encoded, rows, refuse)
	}
	left, err := w.writeLinked(ctx, encoded, rows, refuse)
	if err != nil || len(left) == 0 {
		return err
	}
	return w.write(ctx, encoded, left, refuse)
}

// writeLinked writes all the rows that it can, and returns those that are left because they refer to a missing one.
// For an upsert it also returns the rows after them, which must be written again if the last row of a key is to win.
func (w *writer) writeLinked(ctx context.Context, encoded *codec.Messages, rows []int, refuse refuser) ([]int, error) {
	refused, orphans := map[int]bool{}, map[int]bool{}
	for attempt, before := rows, len(rows)+1; ; {
		var waiting []int
		err := w.write(ctx, encoded, attempt, func(row int, reason error) error {
			if w.lacksReferred(reason) {
				waiting = append(waiting, row)
				return nil
			}
			refused[row] = true
			return refuse(row, reason)
		})
		for row := range orphans {
			waiting = append(waiting, row)
		}
		if err != nil || len(waiting) == 0 {
			return nil, err
		}
		slices.Sort(waiting)
		left := waiting
		if w.output.Mode == "upsert" {
			left = slices.DeleteFunc(slices.Clone(rows), func(row int) bool { return row < waiting[0] || refused[row] })
		}
		if len(waiting) >= before || len(waiting) == len(orphans) {
			return left, nil
		}
		before = len(waiting)
		if orphans, err = w.findOrphans(ctx, encoded, waiting); err != nil {
			return nil, err
		}
		attempt = slices.DeleteFunc(left, func(row int) bool { return orphans[row] })
	}
}

func (w *writer) lacksReferred(reason error) bool {
	refusal, ok := errors.AsType[serverError](reason)
	isBroken := func(r selfReference) bool { return r.constraint == refusal.ConstraintName }
	return ok && refusal.is("23503") && slices.ContainsFunc(w.output.facts.selfReferences, isBroken)
}

// heldRows joins the batches of a run that ends, with what a reject needs to say about each row.
type heldRows struct {
	encoded      codec.Messages
	numbers      []int // in the spool
	places, data [][]byte
	// size is about the bytes that all this takes, and carried is how many of them an attempt to write has left over.
	size, carried int64
}

func (h *heldRows) add(e *encoder, number int, encoded, place, data []byte) {
	const overhead = 80
	row := len(h.numbers)
	h.encoded.Data = e.appendRenumbered(h.encoded.Data, encoded, row)
	h.encoded.End(row)
	h.numbers, h.places, h.data = append(h.numbers, number), append(h.places, bytes.Clone(place)), append(h.data, bytes.Clone(data))
	h.size += int64(overhead + len(encoded) + len(place) + len(data))
}

func (t *tableLoad) refuseHeld(row int, reason error) error {
	return t.refuse(t.held.numbers[row], t.held.places[row], t.held.data[row], reason)
}

// relieve writes the held rows once they are many, and keeps those that wait for a later one.
func (t *tableLoad) relieve(ctx context.Context) error {
	o, held := t.output, &t.held
	if held.size < held.carried+min(o.memory/4, 32<<20) {
		return nil
	}
	left, err := t.writer.writeLinked(ctx, &held.encoded, allRows(&held.encoded), t.refuseHeld)
	if err != nil {
		return err
	}
	var kept heldRows
	for _, row := range left {
		kept.add(o.encoder, held.numbers[row], held.encoded.At(row), held.places[row], held.data[row])
	}
	kept.carried = kept.size
	t.held = kept
	if kept.size > o.memory {
		return fmt.Errorf("more rows than memory allows wait for one that table %s does not have yet, the first being %s; "+
			"sort the rows so that those referred to come first, or raise memory", o.table, kept.places[0])
	}
	return nil
}

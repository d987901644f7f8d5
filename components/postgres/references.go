package postgres

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/internal/codec"
)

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

// FindOrphans implements [sqldb.OrphanFinder].
func (w *writer) FindOrphans(ctx context.Context, encoded *codec.Messages, rows []int) (map[int]bool, error) {
	orphans, statements := map[int]bool{}, w.target.statements.orphans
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

package postgres

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
)

// statements is the SQL that writes rows to one table.
type statements struct {
	// staging creates the temporary table, if there is one, once it is told what to do ON COMMIT.
	staging string
	// write takes the rows as COPY data.
	write string
	// staged and seen are those of [sqldb.Table].
	staged, seen string
	// reset readies the transaction for another write.
	reset string
	// finish follows the last row of a run that ends.
	finish string
	// orphans is for a table that refers to itself; see [writer.FindOrphans].
	orphans orphanStatements
}

// upsertKey is how an upsert finds a row.
type upsertKey struct {
	columns []int
	// terms are the unique index's, such as lower(email), with their collations.
	terms []string
	// isLoose says that keys which are spelled differently can be equal, so that an update sets them too.
	isLoose bool
}

// listKeys gives each term of each index that ON CONFLICT can use, with the columns that the index depends on.
const listKeys = `SELECT indexrelid,
	(SELECT string_agg(attname, E'\n' ORDER BY attname COLLATE "C") FROM pg_attribute WHERE attrelid = indrelid
		AND (attnum = ANY (indkey[:indnkeyatts - 1]) OR attnum <> ALL (indkey) AND attnum IN (
			SELECT refobjsubid FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = indexrelid AND refobjid = indrelid))),
	format('((%s)%s)', pg_get_indexdef(indexrelid, n + 1, false),
		(SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) WHERE NOT collisdeterministic)),
	indkey[n] = 0 OR NOT coalesce(collisdeterministic, true) OR opcname = 'citext_ops'
FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) n
JOIN pg_opclass o ON o.oid = indclass[n] LEFT JOIN pg_collation c ON c.oid = indcollation[n]
WHERE indrelid = $1::regclass AND indisunique AND indisvalid AND indpred IS NULL
ORDER BY indexprs IS NULL, indexrelid, n`

// findKey looks for a unique index on just the keys. One on the columns themselves goes before one on expressions.
func findKey(ctx context.Context, session *conn, table string, columns []column, keys []int) (*upsertKey, error) {
	found, err := session.query(ctx, listKeys, table)
	key := &upsertKey{columns: keys}
	var names []string
	for _, i := range keys {
		names = append(names, columns[i].name)
		key.terms = append(key.terms, quoteName(columns[i].name)) // for a view, which has no index
	}
	wanted, index := strings.Join(slices.Sorted(slices.Values(names)), "\n"), ""
	for _, row := range found {
		if row[1] != wanted {
			continue
		}
		if row[0] != index {
			index, key.terms, key.isLoose = row[0], nil, false
		}
		key.terms, key.isLoose = append(key.terms, row[2]), key.isLoose || row[3] == "t"
	}
	return key, err
}

// writePlan is all that decides on an output's statements.
type writePlan struct {
	table  string
	facts  *tableFacts
	fields []arrow.Field
	key    *upsertKey // nil unless it is an upsert
	stream bool
	// merged says that the rows only go to the staging table, from which the shared statements take them.
	merged bool
}

// isStaged reports whether rows go through a temporary table, since COPY into the table itself would not do.
func (p *writePlan) isStaged() bool {
	for i, c := range p.facts.columns {
		if c.exactness(p.fields[i].Type).check != "" {
			return true
		}
	}
	// A stream looks for the highest id among each batch, and not in the whole table.
	return p.key != nil || p.merged || !p.facts.takesCopy || p.stream && p.facts.moveSequences(p.table) != ""
}

// exactPrefix and the column's number name a staging table's check that a value is not rounded.
const exactPrefix = "jobrun_exact_"

func (p *writePlan) statements(format string) (s statements) {
	var names, declarations, values []string
	for i, c := range p.facts.columns {
		name := quoteName(c.name)
		declaration, value := name+" "+c.declaration, name
		if exact := c.exactness(p.fields[i].Type); exact.check != "" {
			check := fmt.Sprintf(exact.check, name, c.declaration)
			declaration = fmt.Sprintf("%s %s CONSTRAINT %s%d CHECK (%s)", name, exact.staged, exactPrefix, i, check)
			value = fmt.Sprintf("%s::%s AS %[1]s", name, c.declaration)
		}
		names, declarations, values = append(names, name), append(declarations, declaration), append(values, value)
	}
	list := strings.Join(names, ", ")
	if !p.stream {
		s.finish = p.facts.moveSequences(p.table)
	}
	if !p.isStaged() {
		s.write = fmt.Sprintf("COPY %s (%s) FROM STDIN (FORMAT %s);", p.table, list, format)
		s.orphans = p.orphanStatements(declarations, list, format)
		return s
	}
	// The first column numbers the rows, by which they keep their order and the last of each key wins.
	declarations = slices.Insert(declarations, 0, "jobrun_row integer")
	s.orphans = p.orphanStatements(declarations, "jobrun_row, "+list, format)
	staging := "pg_temp." + quoteName("jobrun_"+rand.Text())
	s.staging = fmt.Sprintf("CREATE TEMPORARY TABLE IF NOT EXISTS %s (%s)", staging, strings.Join(declarations, ", "))
	s.reset = "TRUNCATE " + staging + ";"
	s.write = fmt.Sprintf("COPY %s FROM STDIN (FORMAT %s);", staging, format)
	staged := fmt.Sprintf("(SELECT jobrun_row, %s FROM %s)", strings.Join(values, ", "), staging)
	if p.merged {
		s.staged, s.seen = staged, "pg_temp."+quoteName("jobrun_"+rand.Text())
		return s
	}
	rows := staged + " staged"
	if p.key == nil {
		s.write += fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %[2]s FROM %s ORDER BY jobrun_row;",
			p.table, list, rows)
	} else {
		s.write += p.upsert(names, rows)
	}
	if p.stream {
		s.write += p.facts.moveSequences(staging)
	}
	return s
}

func (p *writePlan) upsert(names []string, rows string) string {
	list, terms := strings.Join(names, ", "), strings.Join(p.key.terms, ", ")
	last := fmt.Sprintf("(SELECT DISTINCT ON (%[1]s) * FROM %[2]s ORDER BY %[1]s, jobrun_row DESC)", terms, rows)
	var updated, excluded []string
	for i, name := range names {
		if !p.facts.columns[i].isIdentity && (p.key.isLoose || !slices.Contains(p.key.columns, i)) {
			updated, excluded = append(updated, name), append(excluded, name+" = excluded."+name)
		}
	}
	action := "NOTHING"
	if updated != nil {
		action = "UPDATE SET " + strings.Join(excluded, ", ") + " WHERE " +
			differs("jobrun_old."+strings.Join(updated, ", jobrun_old."), "excluded."+strings.Join(updated, ", excluded."))
	}
	with, where := "", ""
	if p.facts.needsMore {
		with = p.updateFirst(last, updated)
		where = "WHERE NOT EXISTS (SELECT FROM jobrun_found f WHERE f.jobrun_row = last.jobrun_row)"
	}
	return fmt.Sprintf(`%s INSERT INTO %s AS jobrun_old (%s) OVERRIDING SYSTEM VALUE SELECT %[3]s FROM %s last %s
		ORDER BY jobrun_row ON CONFLICT (%s) DO %s;`, with, p.table, list, last, where, terms, action)
}

// updateFirst updates the rows that are there, and lists them as jobrun_found. ON CONFLICT would
// first check each as a new row, which fails if the table needs more columns than the input has.
func (p *writePlan) updateFirst(last string, updated []string) string {
	// The new values get other names, so that the names in the key's terms are the table's.
	renamed := []string{"jobrun_row"}
	var matches, values, assignments []string
	for i, term := range p.key.terms {
		renamed = append(renamed, fmt.Sprintf("%s AS jobrun_key_%d", term, i))
		matches = append(matches, fmt.Sprintf("%s = jobrun_key_%d", term, i))
	}
	for i, name := range updated {
		renamed = append(renamed, fmt.Sprintf("%s AS jobrun_value_%d", name, i))
		values = append(values, fmt.Sprintf("jobrun_value_%d", i))
		assignments = append(assignments, fmt.Sprintf("%s = jobrun_value_%d", name, i))
	}
	matching := fmt.Sprintf("(SELECT %s FROM %s last) jobrun_new WHERE %s",
		strings.Join(renamed, ", "), last, strings.Join(matches, " AND "))
	found := fmt.Sprintf("WITH jobrun_found AS (SELECT jobrun_row FROM %s, %s)", p.table, matching)
	if updated == nil {
		return found
	}
	return fmt.Sprintf("%s, jobrun_changed AS (UPDATE %s SET %s FROM %s AND %s)", found, p.table, strings.Join(assignments, ", "),
		matching, differs(strings.Join(updated, ", "), strings.Join(values, ", ")))
}

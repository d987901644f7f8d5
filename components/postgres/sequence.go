package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// sequence is one that fills a serial or identity column.
type sequence struct {
	name string
	// column is nil unless the input has it, and so leaves the sequence behind.
	column *column
	// movable says that the user has the rights to move it on.
	movable bool
	oid     string
	// unique names the unique indexes on just its column.
	unique []string
	// width is the size of the column in bytes.
	width string
}

// listSequences finds those that belong to a column of whole numbers, or that are its whole default.
const listSequences = `SELECT s.seqrelid::regclass, attname, s.seqrelid, attlen,
	has_sequence_privilege(s.seqrelid, 'UPDATE') AND has_sequence_privilege(s.seqrelid, 'SELECT')
		AND has_column_privilege(attrelid, attnum, 'SELECT'),
	(SELECT string_agg(relname, E'\n') FROM pg_index JOIN pg_class ON oid = indexrelid
		WHERE indrelid = attrelid AND indisunique AND indnkeyatts = 1 AND indkey[0] = attnum)
FROM pg_attribute a LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum
JOIN pg_sequence s ON s.seqrelid = CASE WHEN attidentity <> '' THEN pg_get_serial_sequence($1::text, attname)::regclass
	WHEN pg_get_expr(adbin, adrelid) ~ '^nextval\(''.*''::regclass\)$' THEN
		(SELECT min(refobjid::bigint)::oid FROM pg_depend
		WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid AND refobjid <> adrelid)
	END
WHERE attrelid = $1::text::regclass AND NOT attisdropped AND atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)`

func (f *tableFacts) findSequences(ctx context.Context, session *conn, table string) error {
	found, err := session.query(ctx, listSequences, table)
	for _, row := range found {
		f.sequences = append(f.sequences, sequence{
			name: row[0], column: f.column(row[1]), oid: row[2], width: row[3], movable: row[4] == "t",
			unique: strings.Split(row[5], "\n"),
		})
	}
	return err
}

// moveSequences returns the SQL that moves sequences on, by whole steps, past the ids in a table. None moves back.
func (f *tableFacts) moveSequences(table string) (statements string) {
	for _, s := range f.sequences {
		if s.column == nil || !s.movable {
			continue
		}
		statements += fmt.Sprintf(`SELECT setval(seqrelid, (last_value + div(id - last_value, seqincrement) * seqincrement)::bigint)
			FROM pg_sequence q, %[1]s, LATERAL (SELECT CASE WHEN q.seqincrement > 0
				THEN (SELECT max(t.%[2]s) FROM %[3]s t WHERE t.%[2]s <= q.seqmax)
				ELSE (SELECT min(t.%[2]s) FROM %[3]s t WHERE t.%[2]s >= q.seqmin) END::numeric AS id) written
			WHERE seqrelid = %[4]s AND (id - last_value) * sign(seqincrement) >= is_called::int;`,
			s.name, quoteName(s.column.name), table, s.oid)
	}
	return statements
}

// blameSequence returns an error if a row was refused for the id that a sequence gave it, which is no fault of the row.
func (w *writer) blameSequence(ctx context.Context, refusal serverError) error {
	for _, s := range w.target.facts.sequences {
		switch {
		case s.column != nil:
		case refusal.is("23505") && slices.Contains(s.unique, refusal.ConstraintName):
			return fmt.Errorf("sequence %s is behind the ids in table %s; move it on with setval: %w",
				s.name, w.target.table, refusal)
		case refusal.is("22003") && s.width != "8" && s.movable:
			outgrown, err := w.session.exec(ctx, guarded("SELECT abs(last_value) >= 2 ^ (8 * "+s.width+" - 1) FROM "+s.name+";"))
			if err != nil {
				return err
			}
			if outgrown == "t" {
				return fmt.Errorf("sequence %s has outgrown its column in table %s; make that a bigint: %w",
					s.name, w.target.table, refusal)
			}
		}
	}
	return nil
}

package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/schema"
)

// tableFacts is what the catalog says about the table that an output writes.
type tableFacts struct {
	// columns has the table's column for each of the input's.
	columns []column
	// all has every column of the table, and places says where the input's are among them.
	all    []sqldb.Column
	places []int
	isView bool
	// takesCopy is false for a view and under row security, which need INSERT.
	takesCopy bool
	// needsMore says that a row with only these columns may break a constraint.
	needsMore bool
	// family has the oids of the tables that hold its rows: itself, its partitions and children, and those behind a view.
	family []string
	// referrers are the other tables with a foreign key to any of those.
	referrers      []sqldb.Referrer
	selfReferences []selfReference
	sequences      []sequence
	// sameTypes is the condition that the columns still have the types for which the rows are encoded.
	sameTypes string
}

// column is what the catalog says about a column. For a domain, the type is its base.
type column struct {
	name string
	// declaration is the type as SQL spells it.
	declaration string
	// typeOID and modifier are those of the elements, if isArray.
	typeOID  uint32
	modifier int
	isArray  bool
	// takesText says that its binary form is its text, as for text and enums.
	takesText bool
	// isIdentity says that it is GENERATED ALWAYS AS IDENTITY, which can be inserted but never updated.
	isIdentity bool
}

// findTable returns the name by which the server knows a table, or nothing.
func findTable(ctx context.Context, session *conn, names sqldb.TableName) (string, error) {
	for _, name := range names {
		found, err := session.list(ctx, "SELECT to_regclass($1)", syntax.QuoteParts(name))
		if err != nil {
			return "", err
		}
		if found[0] != "" {
			return found[0], nil
		}
	}
	return "", nil
}

const describeColumns = `WITH RECURSIVE walk AS (
	SELECT attnum, atttypid AS type, atttypmod AS modifier, false AS is_array, 0 AS depth
	FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
	UNION ALL
	SELECT attnum, CASE WHEN typtype = 'd' THEN typbasetype ELSE typelem END,
		greatest(modifier, typtypmod), is_array OR typtype <> 'd', depth + 1
	FROM walk JOIN pg_type t ON t.oid = walk.type WHERE typtype = 'd' OR typcategory = 'A' AND typelem <> 0)
SELECT DISTINCT ON (attnum) attname, format_type(atttypid, atttypmod), type, modifier, is_array,
	typtype = 'e' OR t.oid IN ('text'::regtype, 'varchar'::regtype, 'bpchar'::regtype), attidentity = 'a', attgenerated <> '',
	attnotnull AND NOT atthasdef AND attidentity = '' OR depth > 0 AND NOT is_array
		OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'c' AND attnum = ANY (conkey))
FROM walk JOIN pg_type t ON t.oid = walk.type JOIN pg_attribute USING (attnum)
WHERE attrelid = $1::regclass ORDER BY attnum, depth DESC`

// listFamily walks from a view to the tables that it reads, and from a table to its partitions and children.
const listFamily = `WITH RECURSIVE family(oid) AS (
	SELECT $1::regclass::oid
	UNION
	SELECT below FROM family JOIN (
		SELECT inhparent, inhrelid FROM pg_inherits
		UNION ALL
		SELECT ev_class, refobjid FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
		WHERE ev_type = '1' AND refclassid = 'pg_class'::regclass) link(above, below) ON above = family.oid)
TABLE family`

func describeTable(ctx context.Context, session *conn, table string, to *sqldb.Destination) (*tableFacts, error) {
	kind, err := session.query(ctx, "SELECT relkind = 'v', row_security_active(oid) FROM pg_class WHERE oid = $1::regclass", table)
	if err != nil {
		return nil, err
	}
	f := &tableFacts{isView: kind[0][0] == "t"}
	f.takesCopy = !f.isView && kind[0][1] != "t"
	if err := f.findColumns(ctx, session, table, to); err != nil {
		return nil, err
	}
	if err := f.noteTypes(ctx, session, table); err != nil {
		return nil, err
	}
	f.family, err = session.list(ctx, listFamily, table)
	if err != nil {
		return nil, err
	}
	referrers, err := session.query(ctx, `SELECT conrelid, conrelid::regclass, confdeltype IN ('c', 'n', 'd') FROM pg_constraint
		WHERE confrelid = ANY ($1) AND conrelid <> ALL ($1) ORDER BY oid`, f.familyArray())
	if err != nil {
		return nil, err
	}
	for _, row := range referrers {
		f.referrers = append(f.referrers, sqldb.Referrer{ID: row[0], Name: row[1], Cascades: row[2] == "t"})
	}
	if err := f.findSelfReferences(ctx, session, table); err != nil {
		return nil, err
	}
	return f, f.findSequences(ctx, session, table)
}

func (f *tableFacts) familyArray() string { return "{" + strings.Join(f.family, ",") + "}" }

func (f *tableFacts) findColumns(ctx context.Context, session *conn, table string, to *sqldb.Destination) error {
	found, err := session.query(ctx, describeColumns, table)
	if err != nil {
		return err
	}
	var all []column
	var names []string
	for _, row := range found {
		oid, oidErr := strconv.ParseUint(row[2], 10, 32)
		modifier, err := strconv.Atoi(row[3])
		if err := errors.Join(oidErr, err); err != nil {
			return err
		}
		c := column{
			name: row[0], declaration: row[1], typeOID: uint32(oid), modifier: modifier,
			isArray: row[4] == "t", takesText: row[5] == "t", isIdentity: row[6] == "t",
		}
		shared := sqldb.Column{Name: c.name, Type: c.exactType(schema.TimestampNTZ), Digits: 6, Zone: "Z"}
		if c.modifier >= 0 && c.modifier < shared.Digits {
			shared.Digits = c.modifier
		}
		all, names, f.all = append(all, c), append(names, c.name), append(f.all, shared)
	}
	f.places, err = to.Match(table, names, func(place int) bool { return found[place][7] == "t" })
	if err != nil {
		return err
	}
	for _, place := range f.places {
		f.columns = append(f.columns, all[place])
	}
	f.needsMore = f.isView || slices.ContainsFunc(found, func(row []string) bool { return row[8] == "t" && f.column(row[0]) == nil })
	return nil
}

// noteTypes sets sameTypes. In COPY's binary format, a bigint would pass for a double precision. All text is encoded alike.
func (f *tableFacts) noteTypes(ctx context.Context, session *conn, table string) error {
	names := []string{"NULL"}
	for _, c := range f.columns {
		names = append(names, quoteText(c.name))
	}
	types := fmt.Sprintf(`(SELECT concat(array_agg(CASE WHEN atttypid NOT IN ('text'::regtype, 'varchar'::regtype)
		THEN atttypid || ' ' || atttypmod END ORDER BY attname))
		FROM pg_attribute WHERE attrelid = %s::regclass AND attname IN (%s))`, quoteText(table), strings.Join(names, ", "))
	now, err := session.exec(ctx, "SELECT "+types)
	f.sameTypes = types + " = " + quoteText(now)
	return err
}

// column returns the column of that name if the input has it, or else nil.
func (f *tableFacts) column(name string) *column {
	if i := slices.IndexFunc(f.columns, func(c column) bool { return c.name == name }); i >= 0 {
		return &f.columns[i]
	}
	return nil
}

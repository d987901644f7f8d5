package mysql

import (
	"context"
	"database/sql/driver"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/schema"
)

// Input reads the rows of a query.
type Input struct {
	Connection *Connection `yaml:"connection" required:"true" doc:"The mysql connection."`
	sqldb.Input
}

// Plan implements [components.Component].
func (in *Input) Plan(p *components.Plan) { sqldb.PlanInput(p, &in.Input, database{in.Connection}) }

// offered is a column of a query. Its kind is the driver's name for its type.
type offered struct {
	name, kind       string
	precision, scale int
}

func describe(ctx context.Context, s sqldb.Session, q sqldb.Query) (columns []offered, err error) {
	note := func(rows driver.Rows) error {
		for i, name := range rows.Columns() {
			precision, scale, _ := rows.(driver.RowsColumnTypePrecisionScale).ColumnTypePrecisionScale(i)
			kind := rows.(driver.RowsColumnTypeDatabaseTypeName).ColumnTypeDatabaseTypeName(i)
			columns = append(columns, offered{name, kind, int(precision), int(scale)})
		}
		return nil
	}
	// In a FROM, a query of one row may be run in spite of the limit. But MariaDB takes WITH in parentheses only there.
	err = s.(*session).Query(ctx, sqldb.SQL("("+q.Text+"\n) LIMIT 0", q.Params...), note)
	if is(err, syntaxError) {
		err = s.(*session).Query(ctx, sqldb.SQL(q.Selecting("*").Text+" LIMIT 0", q.Params...), note)
	}
	if is(err, syntaxError) {
		err = fmt.Errorf("%w: %w", sqldb.ErrNoSelect, err)
	}
	return columns, err
}

// readAs returns the type in which the column is read if the job names none.
func (o offered) readAs() arrow.DataType {
	switch o.kind {
	case "BIGINT", "UNSIGNED INT", "BIT":
		return schema.Long
	case "UNSIGNED BIGINT":
		return schema.Decimal(20, 0)
	case "DECIMAL":
		return schema.Decimal(min(max(o.precision, o.scale, 1), schema.MaxPrecision), o.scale)
	case "FLOAT":
		return schema.Float
	case "DOUBLE":
		return schema.Double
	case "DATE":
		return schema.Date
	case "DATETIME":
		return schema.TimestampNTZ
	case "TIMESTAMP":
		return schema.Timestamp
	case "BINARY", "VARBINARY", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB", "GEOMETRY", "VECTOR":
		return schema.Bytes
	}
	if o.isInteger() || o.kind == "YEAR" {
		return schema.Int
	}
	return schema.String
}

func (o offered) isInteger() bool { return strings.HasSuffix(o.kind, "INT") }

// speller returns nil if the server's own spelling does for the declared type.
func (o offered) speller(declared arrow.DataType) sqldb.Speller {
	switch {
	case declared.ID() == arrow.BINARY:
		return base64.StdEncoding.AppendEncode
	case o.kind == "TIMESTAMP":
		return func(dst, inUTC []byte) []byte { return append(append(dst, inUTC...), 'Z') }
	case o.kind == "BIT":
		return func(dst, bits []byte) []byte {
			var n uint64
			for _, b := range bits {
				n = n<<8 | uint64(b)
			}
			return strconv.AppendUint(dst, n, 10)
		}
	}
	return nil
}

// Columns implements [sqldb.Database].
func (database) Columns(ctx context.Context, s sqldb.Session, q sqldb.Query) (fields []arrow.Field, _ error) {
	columns, err := describe(ctx, s, q)
	for _, column := range columns {
		fields = append(fields, schema.Column(column.name, column.readAs()))
	}
	return fields, err
}

// reader is the [sqldb.Reader] of one query.
type reader struct {
	sqldb.Request
	connection *Connection
	// places are those of the declared columns, if the query is run as it is.
	places   []int
	spellers []sqldb.Speller
	key      offered // the incremental column
}

// Reader implements [sqldb.Database].
func (d database) Reader(ctx context.Context, s sqldb.Session, request sqldb.Request) (_ sqldb.Reader, shape sqldb.Shape, _ error) {
	columns, err := describe(ctx, s, request.Query)
	if err != nil {
		return nil, shape, err
	}
	var names, selected []string
	for _, column := range columns {
		names = append(names, column.name)
	}
	places, key, err := request.Find(names)
	if err != nil {
		return nil, shape, err
	}
	r := &reader{Request: request, connection: d.connection}
	for i, place := range places {
		selected = append(selected, "q."+syntax.QuoteName(names[place]))
		r.spellers = append(r.spellers, columns[place].speller(r.Fields[i].Type))
	}
	if r.Incremental == "" { // MariaDB drops the ORDER BY of a query in a FROM
		r.places, shape.Whole = places, r.Query
		return r, shape, nil
	}
	r.key = columns[key]
	if r.key.kind == "FLOAT" || r.key.kind == "ENUM" || r.key.kind == "SET" || r.key.kind == "BIT" || r.key.readAs() == schema.Bytes {
		return nil, shape, fmt.Errorf("incremental cannot follow a column of type %s; cast it in the query", r.key.kind)
	}
	shape.Key = r.describeKey()
	shape.Selected = strings.Join(append(selected, shape.Key.Selected), ", ")
	return r, shape, nil
}

func (r *reader) describeKey() sqldb.Key {
	name := "q." + syntax.QuoteName(r.key.name)
	key := sqldb.Key{Name: name, Selected: name, Order: name + " IS NULL, " + name, Counts: r.key.isInteger()}
	switch r.key.kind {
	case "TIMESTAMP":
		key.Plausible = name + " <= NOW(6)"
	case "DATETIME", "DATE":
		// The column does not say whose clock it follows, so take the latest of UTC, the job's and the server's.
		_, offset := time.Now().In(r.Zone).Zone()
		key.Plausible = fmt.Sprintf("%s <= GREATEST(NOW(6) + INTERVAL %d SECOND, "+
			"COALESCE(CONVERT_TZ(NOW(6), '+00:00', @@global.time_zone), NOW(6)))", name, max(offset, 0))
	default:
		key.Plausible = name + " IS NOT NULL"
	}
	if key.Counts { // text might be compared as a double
		key.Value = func(text string) any {
			if n, err := strconv.ParseInt(text, 10, 64); err == nil {
				return n
			}
			n, _ := strconv.ParseUint(text, 10, 64) // the server gave it
			return n
		}
	}
	return key
}

func (*reader) Begin(ctx context.Context, s sqldb.Session) error {
	return sqldb.ExecAll(ctx, s, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION READ ONLY")
}

func (r *reader) Each(ctx context.Context, s sqldb.Session, q sqldb.Query, visit func([][]byte) error) error {
	return s.Each(ctx, q, sqldb.Respell(r.places, r.spellers, visit))
}

// Interrupt needs another session, since closing this one would leave a statement running until its next row.
func (r *reader) Interrupt(s sqldb.Session, _ <-chan struct{}) {
	_ = s.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if other, err := r.connection.Dial(ctx, ""); err == nil {
		_ = other.(*session).end(ctx, s.(*session)) // the run does not depend on it
		_ = other.Close()
	}
}

// Source goes by the tables that the query names. Only a user with the right PROCESS could tell a table from an earlier
// one of its name, so the signs of a new one are a later time of creation and a lower AUTO_INCREMENT.
func (r *reader) Source(ctx context.Context, s sqldb.Session) (*sqldb.Source, error) {
	name, err := sqldb.List(ctx, s, sqldb.SQL("SELECT DATABASE()"))
	if err != nil {
		return nil, err
	}
	source := &sqldb.Source{Database: sqldb.Object{Name: name[0], ID: name[0]}, Tables: map[string]sqldb.Object{}}
	for _, parts := range syntax.Tables(r.Query) {
		parts = append(name[:1:1], parts...)[len(parts)-1:]
		found, err := sqldb.Rows(ctx, s, sqldb.SQL(`SELECT create_time, auto_increment FROM information_schema.tables
			WHERE table_schema = $1 AND table_name = $2`, parts[0], parts[1]))
		if err != nil {
			return nil, err
		}
		for _, row := range found {
			next, _ := strconv.ParseInt(row[1], 10, 64) // zero if the table has none
			source.Tables[parts[1]], source.Counter = sqldb.Object{Name: parts[1], ID: row[0]}, source.Counter+next
		}
	}
	return source, nil
}

// OpenTransactions compares the values that are committed with those that a dirty read sees, which takes no special right.
func (r *reader) OpenTransactions(ctx context.Context, s sqldb.Session, values sqldb.Query) ([]string, error) {
	summary := values.Selecting(fmt.Sprintf("CONCAT_WS(' ', COUNT(*), SUM(CRC32(%s)))", syntax.QuoteName(r.key.name)))
	var seen []string
	for _, level := range []string{"READ UNCOMMITTED", "READ COMMITTED"} {
		if err := sqldb.ExecAll(ctx, s, "SET TRANSACTION ISOLATION LEVEL "+level, "START TRANSACTION READ ONLY"); err != nil {
			return nil, err
		}
		found, err := sqldb.List(ctx, s, summary)
		if err == nil {
			err = s.Commit(ctx)
		}
		if err != nil {
			return nil, err
		}
		seen = append(seen, found...)
	}
	if seen[0] == seen[1] {
		return nil, nil
	}
	return []string{"sessions that have changed these rows"}, nil
}

package sqlite

import (
	"context"
	"database/sql/driver"
	"encoding/base64"
	"fmt"
	"slices"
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
	Connection *Connection `yaml:"connection" required:"true" doc:"The sqlite connection."`
	sqldb.Input
}

// Plan implements [components.Component].
func (in *Input) Plan(p *components.Plan) { sqldb.PlanInput(p, &in.Input, database{in.Connection}) }

// describe returns a query's columns with their declared types, which a computed one lacks.
func describe(ctx context.Context, s sqldb.Session, q sqldb.Query) (names, declarations []string, _ error) {
	open, err := s.(*session).driver(ctx, false)
	if err != nil {
		return nil, nil, err
	}
	q = q.Selecting("*")
	q.Text += " LIMIT 0"
	err = open.Query(ctx, q, func(rows driver.Rows) error {
		names = rows.Columns()
		for i := range names {
			declarations = append(declarations, rows.(driver.RowsColumnTypeDatabaseTypeName).ColumnTypeDatabaseTypeName(i))
		}
		return nil
	})
	if err != nil && strings.Contains(err.Error(), "syntax error") {
		err = fmt.Errorf("%w: %w", sqldb.ErrNoSelect, err)
	}
	return names, declarations, err
}

// sampleRows is how many rows show the type of a column that declares none.
const sampleRows = 1000

// Columns implements [sqldb.Database].
func (database) Columns(ctx context.Context, s sqldb.Session, q sqldb.Query) (fields []arrow.Field, _ error) {
	names, declarations, err := describe(ctx, s, q)
	var asked []string
	var untyped []int
	for i, name := range names {
		t := typeOf(declarations[i])
		if t == nil {
			asked, untyped = append(asked, "typeof(q."+syntax.QuoteName(name)+")"), append(untyped, i)
		}
		fields = append(fields, arrow.Field{Name: name, Type: t, Nullable: true})
	}
	if err != nil || asked == nil {
		return fields, err
	}
	q = q.Selecting(strings.Join(asked, ", "))
	q.Text += fmt.Sprint(" LIMIT ", sampleRows)
	sample, err := sqldb.Rows(ctx, s, q)
	for n, i := range untyped {
		has := func(class string) bool {
			return slices.ContainsFunc(sample, func(row []string) bool { return row[n] == class })
		}
		switch {
		case has("blob"):
			fields[i].Type = schema.Bytes
		case has("text") || !has("real") && !has("integer"):
			fields[i].Type = schema.String
		case has("real"):
			fields[i].Type = schema.Double
		default:
			fields[i].Type = schema.Long
		}
	}
	return fields, err
}

// reader is the [sqldb.Reader] of one query.
type reader struct {
	sqldb.Request
	spellers []sqldb.Speller
}

// Reader implements [sqldb.Database].
func (database) Reader(ctx context.Context, s sqldb.Session, request sqldb.Request) (_ sqldb.Reader, shape sqldb.Shape, _ error) {
	names, declarations, err := describe(ctx, s, request.Query)
	if err != nil {
		return nil, shape, err
	}
	if request.ByPosition {
		request.NumberColumns(names)
	}
	places, key, err := request.Find(names)
	if err != nil {
		return nil, shape, err
	}
	r := &reader{Request: request, spellers: make([]sqldb.Speller, len(places))}
	var selected []string
	for i, place := range places {
		// The plus changes no value, but hides the declared type, by which the driver would parse times.
		selected = append(selected, "+q."+syntax.QuoteName(names[place]))
		if r.Fields[i].Type.ID() == arrow.BINARY {
			r.spellers[i] = base64.StdEncoding.AppendEncode
		}
	}
	if r.Incremental != "" {
		shape.Key = r.describeKey("q."+syntax.QuoteName(names[key]), declarations[key])
		selected = append(selected, shape.Key.Selected)
	}
	shape.Selected = strings.Join(selected, ", ")
	shape.Whole = r.Query.Selecting(shape.Selected)
	return r, shape, nil
}

// describeKey keeps the watermark as an SQL literal, since 12 and '12' are different values.
func (r *reader) describeKey(name, declaration string) sqldb.Key {
	// A time without a zone may follow UTC or the job's clocks. Text sorts above all numbers, so in their column it is
	// as implausible as infinity.
	_, offset := time.Now().In(r.Zone).Zone()
	isPast := fmt.Sprintf("julianday(%s) <= julianday('now', iif(%[1]s GLOB '*Z', 0, %d) || ' seconds')", name, max(offset, 0))
	plausibleText := fmt.Sprintf("%s NOT GLOB '[0-9][0-9][0-9][0-9]-*' OR coalesce(%s, true)", name, isPast)
	switch t := typeOf(declaration); {
	case t == nil || t == schema.String:
	case t.ID() == arrow.DATE32 || t.ID() == arrow.TIMESTAMP:
		plausibleText = isPast
	default:
		plausibleText = "false"
	}
	return sqldb.Key{
		Name: name, Selected: "nullif(quote(" + name + "), 'NULL')", Order: name + " NULLS LAST", Counts: affinityOf(declaration) == integer,
		Plausible: fmt.Sprintf("CASE typeof(%s) WHEN 'integer' THEN true WHEN 'real' THEN %[1]s < 9e999 WHEN 'text' THEN %s END",
			name, plausibleText),
		Value: func(literal string) any {
			if n, err := strconv.ParseInt(literal, 10, 64); err == nil {
				return n
			}
			if f, err := strconv.ParseFloat(literal, 64); err == nil {
				return f
			}
			return strings.ReplaceAll(literal[1:len(literal)-1], "''", "'")
		},
	}
}

func (*reader) Begin(ctx context.Context, s sqldb.Session) error {
	if _, err := s.(*session).driver(ctx, false); err != nil {
		return err
	}
	return sqldb.ExecAll(ctx, s, "BEGIN")
}

func (r *reader) Each(ctx context.Context, s sqldb.Session, q sqldb.Query, visit func([][]byte) error) error {
	return s.Each(ctx, q, sqldb.Respell(nil, r.spellers, visit))
}

func (*reader) Interrupt(s sqldb.Session, _ <-chan struct{}) { _ = s.Close() }

// OpenTransactions finds none that matter: there is one writer at a time, so values are committed in the order they are taken.
func (*reader) OpenTransactions(context.Context, sqldb.Session, sqldb.Query) ([]string, error) {
	return nil, nil
}

// Source goes by the tables that the query names, and not by the file, which may be moved or copied.
// The signs of a new table are another first page and a lower rowid.
func (r *reader) Source(ctx context.Context, s sqldb.Session) (*sqldb.Source, error) {
	source := &sqldb.Source{Tables: map[string]sqldb.Object{}}
	for _, parts := range syntax.Tables(r.Query) {
		found, err := sqldb.Rows(ctx, s, sqldb.SQL(`SELECT s.name, rootpage, wr, sql LIKE '%AUTOINCREMENT%'
			AND EXISTS (SELECT 1 FROM sqlite_schema WHERE name = 'sqlite_sequence')
			FROM sqlite_schema s JOIN pragma_table_list l USING (name) WHERE l.type = 'table' AND s.name = $1 COLLATE NOCASE`,
			parts[len(parts)-1]))
		if err != nil {
			return nil, err
		}
		for _, row := range found {
			name, highest := row[0], sqldb.SQL("SELECT max(_rowid_) FROM "+syntax.QuoteName(row[0]))
			source.Tables[name] = sqldb.Object{Name: name, ID: row[1]}
			if row[2] == "1" { // WITHOUT ROWID
				continue
			}
			if row[3] == "1" {
				highest = sqldb.SQL("SELECT max(seq) FROM sqlite_sequence WHERE name = $1", name)
			}
			last, err := sqldb.List(ctx, s, highest)
			if err != nil {
				return nil, err
			}
			id, _ := strconv.ParseInt(last[0], 10, 64) // zero if the table is empty
			source.Counter += id
		}
	}
	return source, nil
}

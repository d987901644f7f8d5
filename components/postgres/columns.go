package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/schema"
)

var errOffline = errors.New("without a schema its columns come from the server, so nothing that reads it was checked; " +
	"`jobrun check --connect` does that, and prints the schema to copy into the job")

// learnSchema asks the server for the query's columns. It leaves Schema nil if it cannot.
func (in *Input) learnSchema(p *components.Plan) {
	if p.Failed() || !in.Connection.sound { // the connection has a fault of its own
		return
	}
	if p.Job.Offline {
		p.Faults = append(p.Faults, components.Fault{Err: errOffline, Unchecked: true})
		return
	}
	offered, money, err := in.describeQuery()
	if err != nil {
		err = fmt.Errorf("asking the server for the columns: %w", err)
		p.Faults = append(p.Faults, components.Fault{Key: "query", Err: err, InData: true})
		return
	}
	var fields []arrow.Field
	spelled := yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
	for _, column := range offered {
		if slices.ContainsFunc(fields, func(f arrow.Field) bool { return f.Name == column.Name }) {
			p.Fault("query", "the query has two columns named %q; name them with AS", column.Name)
			return
		}
		t := typeOf(column)
		if column.DataTypeOID == moneyOID {
			t = money
		}
		fields = append(fields, schema.Column(column.Name, t))
		spelled.Content = append(spelled.Content,
			&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: column.Name},
			&yaml.Node{Kind: yaml.ScalarNode, Value: schema.TypeName(t)})
	}
	text, err := yaml.Marshal(&spelled)
	if err != nil || fields == nil {
		p.Fault("query", "query must be a SELECT with at least one column")
		return
	}
	in.Schema, in.learned = schema.Of(fields...), "schema: "+strings.TrimSpace(string(text))
}

// describeQuery returns the query's columns, and the type that holds the server's money.
// It needs a session of its own, since there are no pools before the job is planned.
func (in *Input) describeQuery() (offered []pgconn.FieldDescription, money arrow.DataType, err error) {
	c := in.Connection
	ctx, cancel := context.WithTimeout(context.Background(), c.ConnectTimeout+c.ResponseTimeout)
	defer cancel()
	if err := c.Open(ctx, nil); err != nil {
		return nil, nil, err
	}
	session, err := c.dial(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer session.Close()
	zero, err := session.exec(ctx, "SELECT 0::money::numeric")
	if err != nil {
		return nil, nil, err
	}
	_, decimals, _ := strings.Cut(zero, ".")
	offered, err = session.describe(ctx, in.query)
	return offered, schema.Decimal(moneyDigits, len(decimals)), err
}

// A value of the type money is a bigint of the currency's smallest unit.
const (
	moneyOID    = 790
	moneyDigits = 19
)

// describe returns a query's columns without running it.
func (c *conn) describe(ctx context.Context, q sqldb.Query) ([]pgconn.FieldDescription, error) {
	described, err := c.pg.Prepare(ctx, "", q.Text, nil)
	if err != nil {
		return nil, classify(err)
	}
	return described.Fields, nil
}

// typeOf returns the type in which a column of a query is read, if the job names none.
func typeOf(offered pgconn.FieldDescription) arrow.DataType {
	c := column{typeOID: offered.DataTypeOID, modifier: int(offered.TypeModifier)}
	if known, ok := pgtype.NewMap().TypeForOID(c.typeOID); ok {
		// Bytes in a list would come in hexadecimal.
		if list, isList := known.Codec.(*pgtype.ArrayCodec); isList && list.ElementType.OID != pgtype.ByteaOID {
			offered.DataTypeOID = list.ElementType.OID
			if element := typeOf(offered); element.ID() != arrow.STRING || slices.Contains(textTypes, offered.DataTypeOID) {
				return arrow.ListOf(element)
			}
		}
	}
	if c.typeOID == pgtype.NumericOID && c.modifier < 0 {
		return schema.Decimal(schema.MaxPrecision, 20) // the places that the server gives most quotients
	}
	if c.typeOID == pgtype.TimestampOID {
		return schema.TimestampNTZ
	}
	return c.exactType(schema.String)
}

// textTypes are those that the server spells in JSON as it does in text.
var textTypes = []uint32{pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.NameOID, pgtype.UUIDOID}

var jsonTypes = []uint32{pgtype.JSONOID, pgtype.JSONBOID, pgtype.JSONArrayOID, pgtype.JSONBArrayOID}

// shape wraps the user's query, whose columns are described.
func (in *Input) shape(described []pgconn.FieldDescription) error {
	offered := make([]arrow.Field, len(described))
	for i, field := range described {
		offered[i].Name = field.Name
	}
	var columns []string
	in.decoder.arrays = nil
	for _, declared := range in.decoder.fields {
		i, err := schema.Find(offered, declared.Name)
		if err != nil {
			return fmt.Errorf("the schema has a column that the query lacks: %w", err)
		}
		if declared.Type.ID() == arrow.LIST && !slices.Contains(jsonTypes, described[i].DataTypeOID) {
			in.decoder.arrays = append(in.decoder.arrays, declared)
		}
		columns = append(columns, in.decoder.selection(declared, described[i])+" AS "+quoteName(declared.Name))
	}
	list := strings.Join(columns, ", ")
	if in.decoder.json != nil {
		list = "(SELECT row_to_json(r.*) FROM (SELECT " + list + ") r)"
	}
	if in.Incremental != "" {
		i, err := schema.Find(offered, in.Incremental)
		if err != nil {
			return fmt.Errorf("incremental must be a column of the query: %w", err)
		}
		in.key = newKeyColumn(described[i], in.zone)
		list += ", " + in.key.name
	}
	in.selected = list
	return nil
}

// selecting returns a query for the given list, in which the user's query is the table q.
func (in *Input) selecting(list string) sqldb.Query {
	return sqldb.SQL("SELECT "+list+" FROM ("+in.query.Text+"\n) q", in.query.Params...)
}

func (d *rowDecoder) selection(declared arrow.Field, offered pgconn.FieldDescription) string {
	column := "q." + quoteName(offered.Name)
	switch isBytes := offered.DataTypeOID == pgtype.ByteaOID; {
	case declared.Type.ID() == arrow.BINARY && isBytes:
		return "encode(" + column + ", 'base64')"
	case declared.Type.ID() == arrow.BINARY:
		return "encode(convert_to(" + column + "::text, 'UTF8'), 'base64')"
	case declared.Type.ID() == arrow.STRING:
		return column + "::text"
	case offered.DataTypeOID == moneyOID:
		return column + "::numeric"
	case offered.DataTypeOID == pgtype.Float4OID && declared.Type.ID() == arrow.FLOAT64:
		return column + "::float8"
	}
	return column
}

package sqldb

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// CreateStatement returns the SQL that creates the output's table under a name. sqlType spells the type of a column.
func (d *Destination) CreateStatement(table string, sqlType func(t arrow.DataType, isKey bool) string) string {
	fields, keys := slices.Clone(d.Fields), slices.Clone(d.Keys)
	if h := d.history; h != nil {
		keys = append(keys, len(fields))
		fields = append(fields, arrow.Field{Name: h.ValidFrom, Type: schema.Timestamp}, schema.Column(h.ValidTo, schema.Timestamp))
		if h.Current != "" {
			fields = append(fields, arrow.Field{Name: h.Current, Type: schema.Boolean})
		}
	}
	var parts, key []string
	for i, field := range fields {
		isKey := slices.Contains(keys, i)
		part := d.syntax.QuoteName(field.Name) + " " + sqlType(field.Type, isKey)
		if !field.Nullable || isKey {
			part += " NOT NULL"
		}
		parts = append(parts, part)
	}
	for _, i := range keys {
		key = append(key, d.syntax.QuoteName(fields[i].Name))
	}
	if key != nil {
		parts = append(parts, "PRIMARY KEY ("+strings.Join(key, ", ")+")")
	}
	return "CREATE TABLE IF NOT EXISTS " + table + " (" + strings.Join(parts, ", ") + ")"
}

// Missing returns the error for a table that does not exist, or nil if the output is to create it.
func (d *Destination) Missing() error {
	if d.Creates {
		return nil
	}
	return fmt.Errorf("table %s does not exist; create it, or set create_table: true", d.syntax.QuoteParts(d.Name[0]))
}

// NoUniqueKey returns the error for a table in which an upsert's keys could stand for several rows.
func (d *Destination) NoUniqueKey(table string) error {
	return fmt.Errorf("upsert needs a primary key or unique constraint of table %s on just the keys %v", table, d.KeyNames())
}

// KeyNames returns the names of the keys in the input.
func (d *Destination) KeyNames() (names []string) {
	for _, i := range d.Keys {
		names = append(names, d.Fields[i].Name)
	}
	return names
}

// Match returns the place of each of the input's columns among a table's. It refuses those that the server computes.
func (d *Destination) Match(table string, names []string, isGenerated func(place int) bool) (places []int, _ error) {
	for _, field := range d.Fields {
		at, err := schema.Find(named(names), field.Name)
		switch {
		case err != nil:
			return nil, fmt.Errorf("table %s: %w (drop or rename it with a map)", table, err)
		case slices.Contains(places, at):
			return nil, fmt.Errorf("table %s: two columns of the input, whose names differ only in case, go to its column %q; "+
				"drop or rename one with a map", table, names[at])
		case isGenerated(at):
			return nil, fmt.Errorf("table %s: column %q is generated, so the server computes it and takes no value; drop it with a map",
				table, names[at])
		}
		places = append(places, at)
	}
	return places, nil
}

func named(names []string) []arrow.Field {
	fields := make([]arrow.Field, len(names))
	for i, name := range names {
		fields[i].Name = name
	}
	return fields
}

// CheckUnique refuses an upsert unless an index is on just its keys. Each row of indexes has a unique one, and a column of it.
func (d *Destination) CheckUnique(table *Table, indexes [][]string) error {
	if d.Mode != Upsert {
		return nil
	}
	columns := map[string][]string{}
	for _, row := range indexes {
		columns[row[0]] = append(columns[row[0]], row[1])
	}
	for _, names := range columns {
		lacks := func(key int) bool { return !slices.Contains(names, table.Columns[table.Written[key]].Name) }
		if len(names) == len(d.Keys) && !slices.ContainsFunc(d.Keys, lacks) {
			return nil
		}
	}
	return d.NoUniqueKey(table.Name)
}

// WrittenColumns returns the table's column for each of the destination's.
func (t *Table) WrittenColumns() (columns []Column) {
	for _, place := range t.Written {
		columns = append(columns, t.Columns[place])
	}
	return columns
}

// Names returns the quoted names of the columns that are written, and of the keys among them.
func (d *Destination) Names(table *Table) (all, keys []string) {
	for _, c := range table.WrittenColumns() {
		all = append(all, d.syntax.QuoteName(c.Name))
	}
	for _, i := range d.Keys {
		keys = append(keys, all[i])
	}
	return all, keys
}

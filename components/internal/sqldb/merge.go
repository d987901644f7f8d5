package sqldb

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// History has the settings of a slowly changing dimension of type 2.
type History struct {
	Track     []string `yaml:"track" doc:"The columns whose change makes a new version. The default is all but the keys. Others are overwritten in the current version."`
	ValidFrom string   `yaml:"valid_from" default:"valid_from" doc:"The table's column for the time or day on which a version began."`
	ValidTo   string   `yaml:"valid_to" default:"valid_to" doc:"The table's column for the time or day on which a version ended. It is null in the current one."`
	Current   string   `yaml:"current" doc:"The table's column, if it has one, that is true or 1 only in the current version."`
	Deletions string   `yaml:"deletions" enum:"ignore,close" default:"ignore" doc:"What happens to the current version of a key that the run does not bring."`

	tracked []int
}

func (o *Output) planHistory(p *components.Plan) {
	if o.Mode != SCD2 {
		if o.History != nil {
			p.Fault("scd2", "scd2 has no effect without mode: scd2")
		}
		return
	}
	d, h := &o.destination, cmp.Or(o.History, &History{ValidFrom: "valid_from", ValidTo: "valid_to"})
	d.history = h
	for _, name := range h.Track {
		i, err := schema.Find(d.Fields, name)
		if err != nil {
			p.Fault("scd2.track", "%w", err)
		}
		h.tracked = append(h.tracked, i)
	}
	for _, name := range []string{h.ValidFrom, h.ValidTo, h.Current} {
		if _, err := schema.Find(d.Fields, name); err == nil && name != "" {
			p.Fault("mode", "scd2 fills column %q itself, so the input must not have it; drop it with a map", name)
		}
	}
	if d.ClosesMissing() && p.Upstream.Consumes {
		p.Fault("scd2.deletions", "the input gives each run only its new rows, so all other keys would count as deleted; "+
			"read the whole input, or leave out deletions")
	}
}

// merge is the SQL that writes staged rows by their keys. In it, t is the table and s has the last staged row of each key.
type merge struct {
	// missing, if set, gives a row if any staged key is not in the table.
	missing string
	write   []Query
	// add follows write if any is missing. MariaDB refuses it even for no rows if the table needs more columns than the input has.
	add []Query
	// finish follows the last row of a run that ends.
	finish []Query
}

// merger spells the parts of a merge.
type merger struct {
	*Syntax
	table *Table
	// keys and others are places among the written columns.
	keys, others []int
}

type assignment struct{ column, value string }

func (o *Output) planMerge() (merge, error) {
	d := &o.destination
	if o.table.Staged == "" {
		return merge{}, nil
	}
	m := merger{Syntax: d.syntax, table: o.table, keys: d.Keys}
	for i := range d.Fields {
		if !slices.Contains(d.Keys, i) {
			m.others = append(m.others, i)
		}
	}
	missing := fmt.Sprintf("SELECT 1 FROM %s s %s LIMIT 1", o.table.Staged, m.whereMissing(""))
	switch o.Mode {
	case Upsert:
		return merge{missing: missing, write: m.overwrite(""), add: []Query{m.insert(nil, "")}}, nil
	case Update:
		return merge{missing: missing, write: m.overwrite("")}, nil
	case Delete:
		return merge{write: []Query{m.delete()}}, nil
	}
	return m.history(d, o.start)
}

func (m merger) column(i int) Column { return m.table.Columns[m.table.Written[i]] }

func (m merger) name(i int) string { return m.QuoteName(m.column(i).Name) }

// join spells something for each of the columns, with a separator between.
func (m merger) join(columns []int, separator string, spell func(name string, c Column) string) string {
	parts := make([]string, len(columns))
	for n, i := range columns {
		parts[n] = spell(m.name(i), m.column(i))
	}
	return strings.Join(parts, separator)
}

func (m merger) keyList() string {
	return m.join(m.keys, ", ", func(name string, _ Column) string { return name })
}

func (m merger) sameKeys() string {
	return m.join(m.keys, " AND ", func(name string, _ Column) string { return "t." + name + " = s." + name })
}

func (m merger) changed(columns []int) string {
	return "(" + m.join(columns, " OR ", func(name string, c Column) string { return m.Differs(c, "t."+name, "s."+name) }) + ")"
}

// last names the staging table only once, since MySQL cannot open a temporary table twice.
func (m merger) last() string {
	return fmt.Sprintf(`(SELECT * FROM (SELECT staged.*, row_number() OVER (PARTITION BY %s ORDER BY jobrun_row DESC) AS jobrun_rank
		FROM %s staged) ranked WHERE jobrun_rank = 1) AS s`, m.keyList(), m.table.Staged)
}

// whereMissing keeps the rows of s for which the table has none, or none that meets a further condition.
func (m merger) whereMissing(and string) string {
	return fmt.Sprintf("LEFT JOIN %s t ON %s%s WHERE t.%s IS NULL", m.table.Name, m.sameKeys(), and, m.name(m.keys[0]))
}

func (m merger) set(assignments []assignment) string {
	parts := make([]string, len(assignments))
	for i, a := range assignments {
		parts[i] = a.column + " = " + a.value
		if m.JoinsToUpdate {
			parts[i] = "t." + parts[i]
		}
	}
	return strings.Join(parts, ", ")
}

func (m merger) update(assignments []assignment, where string) Query {
	form := "UPDATE %s AS t SET %s FROM %s WHERE %s AND %s"
	if m.JoinsToUpdate {
		form = "UPDATE %[1]s AS t JOIN %[3]s ON %[4]s SET %[2]s WHERE %[5]s"
	}
	return SQL(fmt.Sprintf(form, m.table.Name, m.set(assignments), m.last(), m.sameKeys(), where))
}

// overwrite updates the rows that differ from the staged ones.
func (m merger) overwrite(and string) []Query {
	if m.others == nil {
		return nil
	}
	var assignments []assignment
	for _, i := range m.others {
		assignments = append(assignments, assignment{m.name(i), "s." + m.name(i)})
	}
	return []Query{m.update(assignments, m.changed(m.others)+and)}
}

// insert adds the staged rows that the table lacks.
func (m merger) insert(further []assignment, and string) Query {
	var names, values []string
	for i := range m.table.Written {
		names, values = append(names, m.name(i)), append(values, "s."+m.name(i))
	}
	for _, a := range further {
		names, values = append(names, a.column), append(values, a.value)
	}
	return SQL(fmt.Sprintf("%s INTO %s (%s) SELECT %s FROM %s %s ORDER BY s.jobrun_row", cmp.Or(m.Insert, "INSERT"),
		m.table.Name, strings.Join(names, ", "), strings.Join(values, ", "), m.last(), m.whereMissing(and)))
}

func (m merger) delete() Query {
	if m.JoinsToUpdate {
		return SQL(fmt.Sprintf("DELETE t FROM %s AS t JOIN %s s ON %s", m.table.Name, m.table.Staged, m.sameKeys()))
	}
	return SQL(fmt.Sprintf("DELETE FROM %s WHERE (%s) IN (SELECT %[2]s FROM %s s)", m.table.Name, m.keyList(), m.table.Staged))
}

// history ends the versions whose tracked columns have changed, and adds a version for each key that then has no current one.
// A version that began at this very time, or on this day in a column of dates, is overwritten, since it would last no time.
func (m merger) history(d *Destination, now time.Time) (merge, error) {
	h := d.history
	var names []string
	for _, c := range m.table.Columns {
		names = append(names, c.Name)
	}
	var own []Column
	for _, name := range slices.DeleteFunc([]string{h.ValidFrom, h.ValidTo, h.Current}, func(name string) bool { return name == "" }) {
		place, err := schema.Find(named(names), name)
		if err != nil {
			return merge{}, fmt.Errorf("table %s: %w (name the columns of its versions under scd2)", m.table.Name, err)
		}
		own = append(own, m.table.Columns[place])
	}
	from := assignment{m.QuoteName(own[0].Name), own[0].literal(now, d.Zone)}
	to := assignment{m.QuoteName(own[1].Name), own[1].literal(now, d.Zone)}
	begin, end := []assignment{from}, []assignment{to}
	// Many tables mark an open end with a day such as 9999-12-31. The clock counts too, since a run may be backdated.
	farAhead := slices.MaxFunc([]time.Time{now, time.Now()}, time.Time.Compare).AddDate(1, 0, 0)
	isCurrent := fmt.Sprintf("(t.%s IS NULL OR t.%[1]s > %s)", to.column, own[1].literal(farAhead, d.Zone))
	if h.Current != "" {
		flag, yes, no := m.QuoteName(own[2].Name), "1", "0"
		if own[2].Type == schema.Boolean {
			yes, no = "TRUE", "FALSE"
		}
		begin, end, isCurrent = append(begin, assignment{flag, yes}), append(end, assignment{flag, no}), "t."+flag+" = "+yes
	}
	tracked := h.tracked
	if tracked == nil {
		tracked = m.others
	}
	var plan merge
	if tracked != nil {
		isOlder := fmt.Sprintf("(t.%s < %s OR t.%[1]s IS NULL)", from.column, from.value)
		plan.write = append(plan.write, m.update(end, isCurrent+" AND "+isOlder+" AND "+m.changed(tracked)))
	}
	plan.write = append(append(plan.write, m.overwrite(" AND "+isCurrent)...), m.insert(begin, " AND "+isCurrent))
	if d.ClosesMissing() {
		plan.write = append(plan.write, SQL(fmt.Sprintf("INSERT INTO %s SELECT %s FROM %s s", m.table.Seen, m.keyList(), m.table.Staged)))
		plan.finish = []Query{SQL(fmt.Sprintf("UPDATE %s AS t SET %s WHERE %s AND NOT EXISTS (SELECT 1 FROM %s s WHERE %s)",
			m.table.Name, m.set(end), isCurrent, m.table.Seen, m.sameKeys()))}
	}
	return plan, nil
}

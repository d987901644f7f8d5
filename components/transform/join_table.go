package transform

import (
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/internal/keyed"
)

// Specialize makes a join without a time a lookup of all matches.
func (j *Join) Specialize() components.Component {
	if j.Time != nil {
		return j
	}
	return &tableJoin{Lookup: Lookup{Pairing: j.Pairing, Match: string(keyed.MatchAll)}, settings: j}
}

// tableJoin is a join whose other side ends.
type tableJoin struct {
	Lookup
	settings *Join
}

func (t *tableJoin) Plan(p *components.Plan) {
	for _, key := range []string{"within", "with_time", "lateness", "idle", "max_ahead", "remember"} {
		if p.Given(key) {
			p.Fault(key, "%s belongs to a join by time; add `time`, or leave it out", key)
			return
		}
	}
	switch kind := t.kind(); {
	case kind == crossJoin && (len(t.Keys) > 0 || t.On != nil):
		p.Fault("how", "a cross join pairs every row with every other; for keys or `on`, use inner")
	case kind == notInJoin && (len(t.Keys) != 1 || t.On != nil || t.NullSafe):
		p.Fault("how", "not_in takes one key, and neither `on` nor null_safe; for anything else, use anti")
	case len(t.Keys) == 0 && t.On == nil && !p.Given("how"):
		p.Fault("", "a join needs keys, the columns that must be equal on both sides, or a condition `on`, or how: cross")
	}
	t.With = t.settings.With
	t.plan(p, &t.settings.With)
}

// Joining implements [distribute.Joiner].
func (t *tableJoin) Joining() distribute.Joining {
	joining := t.Lookup.Joining()
	joining.SmallTable = false
	return joining
}

// Joining implements [distribute.Joiner]. Under not_in, a null among any of the table's keys decides for all rows.
func (l *Lookup) Joining() distribute.Joining {
	joining := distribute.Joining{SmallTable: true, GivesTableRows: l.kind().givesTableRows()}
	rows := partitionBy(l.mine[:len(l.Keys)], distribute.InputOrder)
	table := partitionBy(l.theirs[:len(l.Keys)], distribute.InputOrder)
	if rows != nil && table != nil && l.kind() != notInJoin {
		joining.Rows, joining.Table = rows, table
	}
	return joining
}

// Label implements [distribute.Joiner].
func (l *Lookup) Label(labels distribute.Labels) { l.labels = labels }

// HoldNothing implements [distribute.Joiner].
func (l *Lookup) HoldNothing() { l.waiting.allowed = false }

// labelsTable reports whether the last column of the payload has labels.
func (l *Lookup) labelsTable() bool { return l.labels != nil && l.kind().givesTableRows() }

package keyed

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// Meaning says what a step's state stands for. A snapshot starts with it, so that a step whose settings have been edited
// can tell which parts of the state still hold.
type Meaning struct {
	// Step is the type of the component.
	Step string `json:"step"`
	// Empty says that the state holds nothing, and so suits the same type of step with any settings.
	Empty bool `json:"empty,omitempty"`
	// Fixed has the settings that must stay as they are. Those that are not set are left out.
	Fixed []Term `json:"fixed,omitempty"`
	// Keys may change their order, and widen their types.
	Keys []Term `json:"keys,omitempty"`
	// Totals and the columns of the Rows that each side holds may also be added and dropped.
	Totals []Total   `json:"totals,omitempty"`
	Rows   [2][]Term `json:"rows,omitzero"`
	// Sources has the inputs whose clocks each watermark keeps.
	Sources [][]string `json:"sources,omitempty"`
	// Params has the values of the parameters that the texts use.
	Params map[string]string `json:"params,omitempty"`
}

// Term is a setting, or an entry of one.
type Term struct {
	// Setting is its path in the job file, such as "columns.total".
	Setting string `json:"setting"`
	// Text is an expression, or the value of a setting that is none.
	Text string `json:"text"`
	Type string `json:"type,omitempty"`
}

// Typed returns the term of an expression.
func Typed(setting, text string, t arrow.DataType) Term {
	return Term{setting, text, schema.TypeName(t)}
}

// Total is a call of an aggregate function. Its Term names the first column that uses it.
type Total struct {
	Term
	Call Call     `json:"call"`
	Args []string `json:"args,omitempty"`
}

// Fix adds a setting that must stay as it is, unless its value is zero.
func Fix[T comparable](m *Meaning, setting string, value T) {
	if value != *new(T) {
		m.Fixed = append(m.Fixed, Term{Setting: setting, Text: fmt.Sprint(value)})
	}
}

// AddTotal adds a call, which the column with the given setting is the first to use.
func (m *Meaning) AddTotal(setting, text string, call Call) {
	total := Total{Term: Term{Setting: setting, Text: text}, Call: call}
	for _, arg := range call.Args {
		total.Args = append(total.Args, schema.TypeName(arg))
	}
	m.Totals = append(m.Totals, total)
}

// Calls returns the calls of the totals.
func (m *Meaning) Calls() []Call {
	calls := make([]Call, len(m.Totals))
	for i, total := range m.Totals {
		calls[i] = total.Call
	}
	return calls
}

// Uses reports whether any text has the given part.
func (m *Meaning) Uses(part string) bool {
	terms := slices.Concat(m.Fixed, m.Keys, m.Rows[Left], m.Rows[Right], termsOf(m.Totals))
	return slices.ContainsFunc(terms, func(t Term) bool { return strings.Contains(t.Text, part) })
}

func termsOf(totals []Total) []Term {
	terms := make([]Term, len(totals))
	for i, total := range totals {
		terms[i] = total.Term
	}
	return terms
}

// Migration takes stored state to a step's present meaning.
type Migration struct {
	// Notes say what differs, other than in spelling.
	Notes []string

	stored, present *Meaning
	// These are nil where stored rows can be taken as they are.
	keys *reshaping
	rows [2]*reshaping
	// totals has the place of each stored total among the present ones, or -1.
	totals  []int
	refusal []error
}

// Migrate compares what is stored with the present. Its error names each setting that the state cannot follow.
func Migrate(stored, present *Meaning) (*Migration, error) {
	if stored.Empty && stored.Step == present.Step {
		stored = present
	}
	m := &Migration{stored: stored, present: present}
	m.compareFixed()
	m.compareKeys()
	m.compareTotals()
	for side := range m.rows {
		m.compareRows(side)
	}
	if len(m.refusal) > 0 {
		return nil, errors.New(strings.ReplaceAll(errors.Join(m.refusal...).Error(), "\n", ", and "))
	}
	return m, nil
}

func (m *Migration) refuse(format string, args ...any) {
	m.refusal = append(m.refusal, fmt.Errorf(format, args...))
}

func (m *Migration) note(format string, args ...any) {
	m.Notes = append(m.Notes, fmt.Sprintf(format, args...))
}

func (m *Migration) alike(stored, present Term) bool {
	return expr.Meaning(stored.Text, m.stored.Params) == expr.Meaning(present.Text, m.present.Params)
}

// pair returns the place of each stored term among the present ones, or -1. Equal spellings
// are paired first, since two columns may differ only in letter case.
func (m *Migration) pair(stored, present []Term) []int {
	places := slices.Repeat([]int{-1}, len(stored))
	for _, exactly := range []bool{true, false} {
		for i, old := range stored {
			for j := 0; j < len(present) && places[i] < 0; j++ {
				if (!exactly || old.Text == present[j].Text) && !slices.Contains(places, j) && m.alike(old, present[j]) {
					places[i] = j
				}
			}
		}
	}
	return places
}

// spell writes terms for a message, with the values of their parameters.
func (m *Meaning) spell(terms ...Term) string {
	var texts []string
	for _, term := range terms {
		text := strings.ReplaceAll(term.Text, "`", "")
		for name, value := range m.Params {
			if strings.Contains(term.Text, ":"+name) {
				text += fmt.Sprintf(" with %s = %s", name, value)
			}
		}
		texts = append(texts, text)
	}
	return cmp.Or(strings.Join(texts, ", "), "not set")
}

func (m *Migration) refuseChange(setting string, stored, present []Term) {
	m.refuse("%s was %s and is now %s", setting, m.stored.spell(stored...), m.present.spell(present...))
}

func (m *Migration) compareFixed() {
	var done []string
	for _, term := range slices.Concat(m.stored.Fixed, m.present.Fixed) {
		if slices.Contains(done, term.Setting) {
			continue
		}
		done = append(done, term.Setting)
		isOther := func(t Term) bool { return t.Setting != term.Setting }
		stored := slices.DeleteFunc(slices.Clone(m.stored.Fixed), isOther)
		present := slices.DeleteFunc(slices.Clone(m.present.Fixed), isOther)
		if !slices.EqualFunc(stored, present, m.alike) {
			m.refuseChange(term.Setting, stored, present)
			continue
		}
		for i, old := range stored {
			if change, ok := m.widen(present[i], old.Type, present[i].Type); ok && change.recodes() {
				m.refuseType(present[i], old.Type, present[i].Type)
			}
		}
	}
}

func (m *Migration) compareKeys() {
	stored, present := m.stored.Keys, m.present.Keys
	places := m.pair(stored, present)
	if len(stored) != len(present) || slices.Contains(places, -1) {
		setting, _, _ := strings.Cut(slices.Concat(present, stored)[0].Setting, ".")
		m.refuseChange(setting, stored, present)
		return
	}
	m.keys = m.reshape(stored, present, places)
}

func (m *Migration) compareRows(side int) {
	stored, present := m.stored.Rows[side], m.present.Rows[side]
	places := m.pair(stored, present)
	for i, term := range present {
		if !slices.Contains(places, i) {
			m.note("%s is new, and null in the rows that are already held", m.present.spell(term))
		}
	}
	if m.present.Step == latestStep {
		m.refuseRenamedColumn(stored, present, places)
	}
	m.noteDropped(stored, places)
	m.rows[side] = m.reshape(stored, present, places)
}

func (m *Migration) noteDropped(stored []Term, places []int) {
	for i, term := range stored {
		if places[i] < 0 {
			m.note("what is held for %s is dropped", m.stored.spell(term))
		}
	}
}

func (m *Migration) compareTotals() {
	stored, present := termsOf(m.stored.Totals), termsOf(m.present.Totals)
	m.totals = m.pair(stored, present)
	for i, place := range m.totals {
		if place >= 0 {
			m.compareArguments(m.stored.Totals[i], m.present.Totals[place])
		}
	}
	for i, term := range present {
		if slices.Contains(m.totals, i) {
			continue
		}
		m.note("%s in %s is new, and null in the groups that are already open", m.present.spell(term), term.Setting)
		for j, old := range stored {
			if m.totals[j] < 0 && old.Setting == term.Setting {
				m.refuse("%s had %s and now has %s (a column with another name would start afresh)",
					term.Setting, m.stored.spell(old), m.present.spell(term))
			}
		}
	}
	m.noteDropped(stored, m.totals)
}

func (m *Migration) compareArguments(stored, present Total) {
	for i, old := range stored.Args {
		change, ok := m.widen(present.Term, old, present.Args[i])
		if ok && change.recodes() && !canRecode(present.Call) {
			m.refuseType(present.Term, old, present.Args[i])
		}
	}
}

func (m *Migration) refuseType(term Term, stored, present string) {
	m.refuse("in %s, %s was of type %s and is now of type %s", term.Setting, m.present.spell(term), stored, present)
}

// widen notes a change of type, or refuses one that not every value survives. A type that was not stored counts as the same.
func (m *Migration) widen(term Term, stored, present string) (change widening, ok bool) {
	if stored == present || stored == "" {
		return widening{}, true
	}
	change = widening{typeNamed(stored), typeNamed(present)}
	if !change.isExact() {
		m.refuseType(term, stored, present)
		return change, false
	}
	m.note("in %s, %s widens from %s to %s", term.Setting, m.present.spell(term), stored, present)
	return change, true
}

// CheckSources refuses a watermark that would follow other inputs than it did. Renamed has the new names of some.
func (m *Migration) CheckSources(renamed map[string]string) error {
	for i, stored := range m.stored.Sources {
		isSame := func(old, present string) bool { return cmp.Or(renamed[old], old) == present }
		if present := m.present.Sources[i]; !slices.EqualFunc(stored, present, isSame) {
			return fmt.Errorf("its event time came from %s and would now come from %s (an input that is renamed needs `was`)",
				strings.Join(stored, ", "), strings.Join(present, ", "))
		}
	}
	return nil
}

package jobfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
)

// Fault is one mistake in a job file.
type Fault struct {
	File string
	components.Position
	Message string
	// Text is the offending line, with secrets masked.
	Text string
	// InData and Unchecked are those of [components.Fault].
	InData, Unchecked bool
	// Awaited names the parameter, if the fault is that a query has yet to give it.
	Awaited string
}

func (f Fault) Error() string {
	return fmt.Sprintf("%s:%d:%d: %s", f.File, f.Line, f.Column, f.Message)
}

// Faults are all the mistakes in a job file, in the order of their lines.
type Faults []Fault

func (f Faults) Error() string {
	lines := make([]string, len(f))
	for i, fault := range f {
		lines[i] = fault.Error()
	}
	return strings.Join(lines, "\n")
}

func position(node *yaml.Node) components.Position {
	return components.Position{Line: node.Line, Column: node.Column}
}

func (l *loader) fault(at *yaml.Node, format string, args ...any) {
	l.faultAt(position(at), fmt.Sprintf(format, args...))
}

func (l *loader) faultAt(at components.Position, message string) {
	l.faults = append(l.faults, Fault{File: l.path, Position: at, Message: message})
}

// planFaults reports what a component found in its own settings.
func (l *loader) planFaults(e *entry, p *components.Plan) {
	for _, fault := range p.Faults {
		at := fault.At
		if at.Line == 0 || e.planned {
			at = position(e.locate(fault.Key))
		}
		l.faultAt(at, p.Name+": "+e.asWritten(fault.Err.Error()))
		added := &l.faults[len(l.faults)-1]
		added.InData, added.Unchecked = fault.InData, fault.Unchecked
	}
}

func (l *loader) sortedFaults() Faults { return l.placed(l.faults) }

// placed sorts faults, masks their secrets, and gives each its file and the text of its line.
func (l *loader) placed(faults Faults) Faults {
	slices.SortStableFunc(faults, func(a, b Fault) int { return cmp.Or(a.Line-b.Line, a.Column-b.Column) })
	faults = slices.Compact(faults)
	for i := range faults {
		faults[i].Message = l.secrets.Mask(faults[i].Message)
		if withinSecret(l.line(faults[i].Line), faults[i].Column) {
			faults[i].Message = quotedText.ReplaceAllString(faults[i].Message, components.Mask)
		}
		faults[i].Text = l.secrets.maskLine(l.line(faults[i].Line))
		in := l.fileAt(faults[i].Line)
		faults[i].File, faults[i].Line = in.path, faults[i].Line-in.before
	}
	return faults
}

func (l *loader) line(number int) string {
	if number < 1 || number > len(l.lines) {
		return ""
	}
	return strings.TrimRight(l.lines[number-1], "\r")
}

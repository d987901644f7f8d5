// Package watch shows a run to people and to monitoring: progress and a summary
// on a terminal, metrics, a status page, and a log that does not repeat itself.
package watch

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/jobrun/jobrun/executor"
)

// IsTerminal reports whether a person is likely to be reading w.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// screen is how text may be drawn on a writer.
type screen struct {
	width, height int
	color         bool
}

func screenOf(w io.Writer) screen {
	s := screen{width: 200, height: 24}
	if IsTerminal(w) {
		s.color = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		if width, height, err := term.GetSize(int(w.(*os.File).Fd())); err == nil && width > 0 {
			s.width, s.height = width, height
		}
	}
	return s
}

// The colours, as ANSI codes.
const (
	dim    = "2"
	red    = "31"
	green  = "32"
	yellow = "33"
)

// line cuts text to the width, since a line that wraps would spoil the next redraw.
func (s screen) line(color, text string) string {
	text = fmt.Sprintf("%.*s", s.width-1, Printable(text))
	if s.color && color != "" {
		return "\x1b[" + color + "m" + text + "\x1b[0m"
	}
	return text
}

// table lays out a header and rows. Names stand left and numbers right, and columns that do not fit are left off.
func (s screen) table(rows [][]string, colors []string) []string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	widths[0] = min(widths[0], s.width/2)
	lines := make([]string, len(rows))
	for r, row := range rows {
		text := fmt.Sprintf("%-*.*s", widths[0], widths[0], row[0])
		for i, used := 1, widths[0]; i < len(row); i++ {
			used += 2 + widths[i]
			if used >= s.width {
				break
			}
			text += fmt.Sprintf("  %*s", widths[i], row[i])
		}
		lines[r] = s.line(colors[r], text)
	}
	return lines
}

// PrintTable writes a header and rows, each a name and then figures, however wide they are.
func PrintTable(w io.Writer, rows [][]string) {
	for _, line := range (screen{width: 10_000}).table(rows, make([]string, len(rows))) {
		fmt.Fprintln(w, strings.TrimRight(line, " "))
	}
}

// counts draws a line for each component. Rates has its rows per second.
func (s screen) counts(report *executor.Report, rates map[string]float64) []string {
	rows, colors := [][]string{{"component", "rows out", "rejected", "rows/s", "rows in"}}, []string{dim}
	for _, name := range report.Order {
		c, label, color := report.Components[name], name, ""
		if c.Retrying != "" {
			label, color = name+" (retrying)", red
		} else if c.Rejected+c.Dropped+c.Nulled > 0 {
			color = yellow
		}
		rows, colors = append(rows, []string{label, Grouped(c.RowsOut), Grouped(c.Rejected), Grouped(int64(rates[name])), Grouped(c.RowsIn)}), append(colors, color)
	}
	return s.table(rows, colors)
}

// PrintSummary writes the counts and the outcome of a run.
func PrintSummary(w io.Writer, report *executor.Report) {
	s, rates := screenOf(w), map[string]float64{}
	for name, c := range report.Components {
		rates[name] = float64(c.RowsIn) / report.Seconds
	}
	color := map[int]string{executor.ExitOK: green, executor.ExitFailed: red}[report.ExitCode]
	outcome := s.line(color, fmt.Sprintf("%s: %s in %s", report.Job, report.Status, seconds(report.Seconds).Round(time.Millisecond)))
	fmt.Fprintln(w, strings.Join(append(s.counts(report, rates), outcome), "\n"))
}

func seconds(count float64) time.Duration { return time.Duration(count * float64(time.Second)) }

// Shortfall says why a run that ended is not a clean one.
func Shortfall(report *executor.Report) string {
	var causes []string
	if replay := report.Replay; replay != nil && replay.Stayed > 0 {
		causes = append(causes, fmt.Sprintf("rejects that stay in %s: %s", replay.File, Grouped(replay.Stayed)))
	}
	if report.StoredRejects > 0 {
		causes = append(causes, fmt.Sprintf("rejects stored in %s: %s", report.RejectsFile, Grouped(report.StoredRejects)))
	}
	for _, name := range report.Order {
		c := report.Components[name]
		if c.Dropped > 0 {
			causes = append(causes, fmt.Sprintf("messages dropped at %s: %s", name, Grouped(c.Dropped)))
		}
		if c.Nulled > 0 {
			causes = append(causes, fmt.Sprintf("values of the wrong type set to null by %s: %s (on_mismatch: reject shows which)", name, Grouped(c.Nulled)))
		}
	}
	return "done, but not every row arrived whole; " + strings.Join(causes, "; ")
}

// Grouped writes a count with commas between thousands.
func Grouped(count int64) string {
	digits := strconv.FormatInt(count, 10)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Printable puts text on one line, and keeps what came from data from steering the terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || 0x7f <= r && r < 0xa0 {
			return ' '
		}
		return r
	}, text)
}

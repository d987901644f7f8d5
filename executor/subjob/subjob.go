// Package subjob runs the subjobs of a job in order, with their conditions, loops and handlers.
// It records each one that is done, so that a run which was cut short goes on where it was.
package subjob

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/bmatcuk/doublestar/v4"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/state"
	"github.com/jobrun/jobrun/schema"
)

// The statuses of a subjob.
const (
	Waiting = "waiting"
	Running = "running"
	OK      = "ok"
	Skipped = "skipped"
	Broken  = "failed"
)

// Result is how far one subjob is, with the counts of all its turns.
type Result struct {
	Name        string `json:"name"`
	Status      string `json:"status"`
	Turns       int    `json:"turns"`
	RowsRead    int64  `json:"rows_read"`
	RowsWritten int64  `json:"rows_written"`
	Rejected    int64  `json:"rejected"`
	Incomplete  bool   `json:"-"`
}

// Turn is one run of a subjob.
type Turn struct {
	jobfile.Outline
	// ID is the same when the turn is tried again. It is empty for a query, which may always be repeated.
	ID    string
	Graph *jobfile.Graph
	// Selection is what loaded the graph, and Item what the loop gave for this turn.
	Selection jobfile.Selection
	Item      Bindings
}

// Runner runs the subjobs of one run.
type Runner struct {
	Subjobs  []jobfile.Outline
	Progress *Progress
	// Only, if set, is the one subjob to run, whatever its condition says. The queries before it run too.
	Only string
	Load func(jobfile.Selection) (*jobfile.Graph, error)
	Run  func(context.Context, Turn) (state.Completed, error)
	// CallsSubjobs reports whether a turn runs a job file that has subjobs of its own.
	CallsSubjobs func(Turn) bool
	// Report is told of each change.
	Report func(Result)
	// IsSecret reports whether a value that a query has given may not be stored or shown.
	IsSecret func(name, value string) bool
	// Dir is the job file's folder.
	Dir string
	Log *slog.Logger

	results []Result
}

// HandlerParams are the parameters that on_failure and finally get. Failed is the subjob that did.
func HandlerParams(failed string, cause error) Bindings {
	status, message := OK, ""
	if cause != nil {
		status, message = Broken, cause.Error()
	}
	text := func(value string) components.Param { return components.Param{Text: value, Quoted: true} }
	return Bindings{"status": text(status), "failed": text(failed), "error": text(message)}
}

// Main runs the subjobs under that key, and returns the one that failed. If interrupted
// holds for its error, the run stays unfinished, and the next goes on with it.
func (r *Runner) Main(ctx context.Context, interrupted func(error) bool) (failed string, err error) {
	for _, outline := range r.Subjobs {
		r.results = append(r.results, Result{Name: outline.Name, Status: Waiting})
	}
	only := slices.IndexFunc(r.Subjobs, func(o jobfile.Outline) bool { return o.Name == r.Only })
	for i, outline := range r.Subjobs {
		chosen := outline.Section == jobfile.Main
		if only >= 0 {
			chosen = i == only || chosen && i < only && outline.Kind == jobfile.KindQuery
		}
		if !chosen {
			continue
		}
		var given Bindings
		if outline.Section != jobfile.Main {
			given = HandlerParams("", nil)
		}
		err := r.run(ctx, i, given)
		switch {
		case err != nil && interrupted(err):
			r.Progress.folder = nil
			return outline.Name, err
		case err != nil:
			return outline.Name, errors.Join(err, r.Progress.add(event{End: new(Failed)}))
		}
	}
	return "", nil
}

// Handle runs the subjobs of on_failure or finally. Each runs even if one before it has failed.
func (r *Runner) Handle(ctx context.Context, section jobfile.Section, given Bindings) error {
	var failures []error
	for i, outline := range r.Subjobs {
		if outline.Section == section && r.Only == "" {
			failures = append(failures, r.run(ctx, i, given))
		}
	}
	return errors.Join(failures...)
}

// End records how the run ended, unless Main has.
func (r *Runner) End(err error) error {
	if err != nil {
		return r.Progress.add(event{End: new(Failed)})
	}
	return r.Progress.add(event{End: new(Succeeded)})
}

func (r *Runner) run(ctx context.Context, index int, given Bindings) error {
	result := &r.results[index]
	result.Status = Running
	r.Report(*result)
	err := r.runTurns(ctx, index, given)
	switch {
	case err != nil:
		result.Status, err = Broken, fmt.Errorf("%s: %w", result.Name, err)
	case result.Turns == 0:
		result.Status = Skipped
	default:
		result.Status = OK
	}
	r.Report(*result)
	return err
}

func (r *Runner) runTurns(ctx context.Context, index int, given Bindings) error {
	outline, result, p := r.Subjobs[index], &r.results[index], r.Progress
	_, resumed := p.items[outline.Name]
	if !resumed {
		items, fromQuery, err := r.listTurns(ctx, index, merged(p.bound, given))
		if err != nil {
			return err
		}
		e := event{Subjob: outline.Name, Items: &items}
		if fromQuery {
			e.Withheld = r.findSecrets(items)
		}
		if err := p.add(e); err != nil {
			return err
		}
	} else if err := r.recallSecrets(ctx, outline, merged(p.bound, given)); err != nil {
		return err
	}
	first := len(p.done[outline.Name])
	for number, item := range p.items[outline.Name] {
		if number == len(p.done[outline.Name]) {
			shown := without(item, p.withheld[outline.Name])
			turn := Turn{Outline: outline, ID: fmt.Sprintf("%s/%s/%d/%.8s", p.ID, outline.Name, number, SumOf(shown)), Item: item}
			if outline.Kind == jobfile.KindQuery || p.Ending != Unfinished || p.folder == nil {
				turn.ID = ""
			}
			turn.Selection = jobfile.Selection{Name: outline.Name, Body: true, Bound: merged(p.bound, given, item)}
			if err := r.runTurn(ctx, turn, resumed && number == first); err != nil {
				return describe(shown, err)
			}
		}
		done := p.done[outline.Name][number]
		result.Turns++
		result.RowsRead += done.RowsRead
		result.RowsWritten += done.RowsWritten
		result.Rejected += done.Rejected
		result.Incomplete = result.Incomplete || done.Incomplete
		r.Report(*result)
	}
	return nil
}

func describe(item Bindings, err error) error {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(item))) {
		err = fmt.Errorf("%s=%s: %w", name, item[name].Text, err)
	}
	return err
}

// isGone reports whether the file of a turn has left its folder, and not the folder itself.
func (r *Runner) isGone(item Bindings) bool {
	for _, file := range item {
		path := file.Text
		if !filepath.IsAbs(path) {
			path = filepath.Join(r.Dir, path)
		}
		_, fileErr := os.Lstat(path)
		_, folderErr := os.Stat(filepath.Dir(path))
		return errors.Is(fileErr, fs.ErrNotExist) && folderErr == nil
	}
	return false
}

// runTurn passes over a turn that was under way and whose file is gone: it has moved the file itself, or someone has
// set a bad one aside. A job with subjobs may have more to do after moving it.
func (r *Runner) runTurn(ctx context.Context, turn Turn, wasUnderWay bool) (err error) {
	fileGone := wasUnderWay && turn.Loop == jobfile.OverFiles && r.isGone(turn.Item)
	turn.Graph, err = r.Load(turn.Selection)
	if fileGone && (err != nil || !r.CallsSubjobs(turn)) {
		r.Log.Warn("going on with the next file", "subjob", turn.Name, "reason", describe(turn.Item, fs.ErrNotExist))
		return r.Progress.add(event{Subjob: turn.Name, Done: new(state.Completed)})
	}
	if err != nil {
		return err
	}
	sql := find[statements](turn.Graph)
	if wasUnderWay && r.Progress.wasCutShort && (turn.Kind == jobfile.KindCommand || sql != nil && sql.Transaction() == nil) {
		r.Log.Warn("running this again, since the last run was cut short before it was known to have finished", "subjob", turn.Name)
	}
	done, err := r.Run(ctx, turn)
	if err != nil {
		return err
	}
	e := event{Subjob: turn.Name, Done: &done}
	if handled := find[files](turn.Graph); handled != nil {
		done.RowsRead = int64(len(handled.found))
	}
	if query := find[queryRows](turn.Graph); query != nil {
		if len(query.rows) != 1 {
			return notOneRow(query.rows)
		}
		e.Gave, e.Withheld, done.RowsWritten = query.rows[0], r.findSecrets(query.rows), 0
	}
	return r.Progress.add(e)
}

func notOneRow(rows []Bindings) error {
	return fmt.Errorf("the query gave %d rows, and must give one; to run a subjob for each row, use for_each", len(rows))
}

// listTurns returns what the loop gives for each turn. There is none if the condition does not hold, and one without a loop.
func (r *Runner) listTurns(ctx context.Context, index int, bound Bindings) (_ []Bindings, fromQuery bool, _ error) {
	turn := Turn{Outline: r.Subjobs[index], Selection: jobfile.Selection{Name: r.Subjobs[index].Name, Bound: bound}}
	head, err := r.Load(turn.Selection)
	if err != nil {
		return nil, false, err
	}
	if condition := head.Subjob.If; condition != nil && turn.Name != r.Only {
		passed, failed := condition.Select(countsRecord(r.results[:index]))
		if len(failed) > 0 {
			return nil, false, fmt.Errorf("if: %w", failed[0].Err)
		} else if len(passed) == 0 {
			return []Bindings{}, false, nil
		}
	}
	if query := find[queryRows](head); query != nil {
		turn.Kind, turn.Graph = jobfile.KindQuery, head
		_, err := r.Run(ctx, turn)
		return append([]Bindings{}, query.rows...), true, err
	}
	if listing := find[files](head); listing != nil {
		turn.Kind, turn.Graph = jobfile.KindList, head
		if _, err := r.Run(ctx, turn); err != nil {
			return nil, false, err
		}
		for _, path := range listing.found {
			head.Subjob.ForEach.Items = append(head.Subjob.ForEach.Items, components.Param{Text: path, Quoted: true})
		}
	}
	items, err := Items(head.Subjob)
	return items, false, err
}

// Items returns the turns of a subjob that loops over a list or a glob, or not at all.
func Items(head *jobfile.Subjob) ([]Bindings, error) {
	if head.ForEach == nil {
		return []Bindings{nil}, nil
	}
	values := head.ForEach.Items
	if head.ForEach.Glob != "" && head.ForEach.Connection.IsZero() {
		paths, err := listFiles(string(head.ForEach.Glob), head.ForEach.Dir)
		if err != nil {
			return nil, fmt.Errorf("for_each: %w", err)
		}
		for _, path := range paths {
			values = append(values, components.Param{Text: path, Quoted: true})
		}
	}
	if len(values) > maxItems {
		return nil, fmt.Errorf("for_each: %w", errTooManyItems)
	}
	items := []Bindings{}
	for _, value := range values {
		items = append(items, Bindings{head.As: value})
	}
	return items, nil
}

// listFiles gives the paths within the job's folder from there, so that they and their positions hold when it is moved.
func listFiles(pattern, dir string) ([]string, error) {
	options := []doublestar.GlobOption{doublestar.WithFailOnIOErrors(), doublestar.WithNoHidden()}
	inner, isInner := strings.CutPrefix(filepath.Clean(pattern), dir+"/")
	if !isInner {
		paths, err := doublestar.FilepathGlob(pattern, options...)
		return slices.Sorted(slices.Values(paths)), err
	}
	paths, err := doublestar.Glob(os.DirFS(dir), inner, options...)
	slices.Sort(paths)
	for i, path := range paths {
		if strings.ContainsAny(path[:1], "-~$") { // it is no option, and no home folder
			paths[i] = "./" + path
		}
	}
	return paths, err
}

// countsRecord returns the row that a condition reads.
func countsRecord(results []Result) arrow.Record {
	var fields []arrow.Field
	var columns []arrow.Array
	for _, result := range results {
		counts := schema.NewRecordBuilder(schema.Of(jobfile.CountFields...), 1)
		for i, count := range []int64{result.RowsRead, result.RowsWritten, result.Rejected} {
			counts.Columns[i].Int64s = append(counts.Columns[i].Int64s, count)
		}
		counts.Columns[3].AppendString(result.Status)
		column := array.RecordToStructArray(counts.Finish())
		fields, columns = append(fields, schema.Column(result.Name, column.DataType())), append(columns, column)
	}
	return array.NewRecord(schema.Of(fields...), columns, 1)
}

func merged(all ...Bindings) Bindings {
	result := Bindings{}
	for _, bindings := range all {
		maps.Copy(result, bindings)
	}
	return result
}

package sqldb

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Source is what a position was taken from. All of it is the same on a standby, so a failover changes nothing.
type Source struct {
	// System identifies the cluster, if the server can tell.
	System   string `json:"system"`
	Database Object `json:"database"`
	// Tables are those behind the incremental column, by what tells each from a later one of the same name.
	Tables map[string]Object `json:"tables"`
	// Columns sums up the columns that were read, on which the rows' hashes depend.
	Columns uint32 `json:"columns"`
	// Counter, such as the next transaction id, falls if a backup is restored.
	Counter int64 `json:"transactions"`
}

// Object is a database or table. Its name is only for messages, since it may be renamed.
type Object struct {
	Name string `json:"name"`
	// ID differs for another database, and changes when a table is truncated or rewritten.
	ID string `json:"id"`
}

// checkSource returns the present source, unless the position means nothing there.
func (c *cursor) checkSource(ctx context.Context, session Session, from *position) (*Source, error) {
	now, err := c.in.reader.Source(ctx, session)
	if err != nil {
		return nil, err
	}
	now.Columns = crc32.ChecksumIEEE([]byte(c.in.shape.Selected))
	if key := c.in.shape.Key; now.Counter == 0 && key.Counts { // nothing counts for the table but the column itself
		highest, err := c.above(ctx, session, nil, "ORDER BY "+key.Name+" DESC LIMIT 1")
		if err != nil {
			return nil, err
		}
		now.Counter, _ = strconv.ParseInt(strings.Join(highest, ""), 10, 64) // zero if there is none
	}
	if from.isEmpty() || c.in.OnNewSource == "continue" {
		return now, nil
	}
	if from.Source == nil {
		return now, c.checkPlausible(ctx, session, from)
	}
	change := from.Source.changeTo(now)
	if change == "" && from.Source.wasRewritten(now) {
		change, err = c.findRestart(ctx, session, from)
	}
	if change == "" || err != nil {
		return now, err
	}
	return nil, fmt.Errorf("%s, so rows below the stored position %q may never have been read. If it holds the same rows as before, "+
		"as after an upgrade or a restore from a dump, set on_new_source: continue for one run. To read it from the start, run %s",
		change, from.Value, c.resetCommand())
}

func (c *cursor) resetCommand() string { return "`jobrun state JOB --reset " + c.in.name + "`" }

// changeTo says how a source differs from this one, if it is another.
func (s *Source) changeTo(now *Source) string {
	switch {
	case s.System != now.System:
		return fmt.Sprintf("the server is another database system than in the last run (identifier %s, now %s)", s.System, now.System)
	case s.Database.ID != now.Database.ID:
		return fmt.Sprintf("the database %s is another than the last run's %s", now.Database.Name, s.Database.Name)
	}
	for _, id := range slices.Sorted(maps.Keys(s.Tables)) {
		if _, isRead := now.Tables[id]; !isRead {
			return fmt.Sprintf("table %s has been recreated or replaced since the last run", s.Tables[id].Name)
		}
	}
	return ""
}

func (s *Source) wasRewritten(now *Source) bool {
	return now.Counter < s.Counter || !maps.EqualFunc(s.Tables, now.Tables, func(a, b Object) bool { return a.ID == b.ID })
}

// findRestart tells a counter that began again, as with TRUNCATE ... RESTART IDENTITY, from a harmless
// rewrite of the table: there are rows below the watermark, and those at it are not as they were.
func (c *cursor) findRestart(ctx context.Context, session Session, from *position) (string, error) {
	key := c.in.shape.Key
	if from.Rows == 0 || !key.Counts {
		return "", nil
	}
	ties, err := c.readTies(ctx, session, from.Value)
	if err != nil || ties.equals(from.watermark) {
		return "", err
	}
	q := c.in.selecting("1")
	q.Text += " WHERE " + key.Name + " < " + q.Placeholder(key.value(from.Value)) + " LIMIT 1"
	below, err := List(ctx, session, q)
	if len(below) == 0 {
		return "", err
	}
	return "the table has been emptied and filled again, or restored, and lacks the last rows that were read", nil
}

// checkPlausible refuses a watermark that the first release moved to infinity or far into the future.
// It does not tell which of the rows below it were read.
func (c *cursor) checkPlausible(ctx context.Context, session Session, from *position) error {
	key := c.in.shape.Key
	typed := c.in.selecting(key.Name)
	value := typed.Placeholder(from.Value)
	stuck, err := List(ctx, session, SQL("SELECT 1 FROM ("+typed.Text+" WHERE false UNION ALL SELECT "+value+") q WHERE NOT "+
		key.WithinAYear, typed.Params...))
	if len(stuck) == 0 {
		return err
	}
	return fmt.Errorf("the stored position is %q, so the rows that came after the one with that value were never read. "+
		"To read all rows again, run %s; to keep the position, set on_new_source: continue for one run", from.Value, c.resetCommand())
}

package mysql

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	client "github.com/go-sql-driver/mysql"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// writer is the [sqldb.Writer] of one table in one transaction.
type writer struct {
	*target
	session *session
	// into is the table that takes the encoded rows, and names has its column for each of their values.
	into  string
	names []string
	// wrappers has the SQL that makes each value of its text, which is %s, or nothing where the text will do.
	wrappers []string
	// restage makes the staging table anew, if there is one. Rows that were only deleted would slow every later statement.
	restage []string
	// last is the last row that the table took.
	last []byte
}

func (t *target) NewWriter(ctx context.Context, in sqldb.Transaction) (sqldb.Writer, error) {
	open := in.(*transaction)
	all, keys := t.Names(t.table)
	w := &writer{target: t, session: open.session, into: t.table.Name, names: all}
	open.writers = append(open.writers, w)
	for i, d := range t.columns {
		switch {
		case d.kind == "bit":
			w.wrappers = append(w.wrappers, "CAST(%s AS UNSIGNED)")
		case t.Types[i] == schema.Bytes && t.table.Columns[t.table.Written[i]].Type != nil:
			w.wrappers = append(w.wrappers, "UNHEX(%s)")
		default:
			w.wrappers = append(w.wrappers, "")
		}
	}
	if t.Keyed() {
		w.into, w.names, w.wrappers = t.table.Staged, slices.Insert(all, 0, "jobrun_row"), slices.Insert(w.wrappers, 0, "")
		w.restage = t.temporary(t.table.Staged, "jobrun_row INT", w.names[1:])
	}
	if t.ClosesMissing() {
		return w, sqldb.ExecAll(ctx, w.session, t.temporary(t.table.Seen, "INDEX ("+strings.Join(keys, ", ")+")", keys)...)
	}
	return w, nil
}

// temporary returns the SQL that makes an empty table with some of the target's columns. It commits nothing.
func (t *target) temporary(name, further string, columns []string) []string {
	return []string{"DROP TEMPORARY TABLE IF EXISTS " + name, fmt.Sprintf(
		"CREATE TEMPORARY TABLE %s (%s) ENGINE = InnoDB SELECT %s FROM %s LIMIT 0", name, further, strings.Join(columns, ", "), t.table.Name)}
}

func (w *writer) Send(ctx context.Context, encoded *codec.Messages, rows []int) error {
	err := sqldb.Timed(ctx, w.connection.ResponseTimeout, len(rows), func(ctx context.Context) error {
		if err := sqldb.ExecAll(ctx, w.session, w.restage...); err != nil {
			return err
		}
		return sqldb.Atomically(ctx, w.session, func() error {
			if w.session.loadsData && !w.loadFailed.Load() {
				return w.load(ctx, encoded, rows)
			}
			return w.insert(ctx, encoded, rows)
		})
	})
	if err == nil && len(rows) > 0 {
		w.last = append(w.last[:0], encoded.At(rows[len(rows)-1])...)
	}
	return err
}

func (w *writer) load(ctx context.Context, encoded *codec.Messages, rows []int) error {
	names := slices.Clone(w.names)
	var assignments []string
	for i, wrapper := range w.wrappers {
		if wrapper != "" {
			names[i] = fmt.Sprint("@jobrun_", i)
			assignments = append(assignments, w.names[i]+" = "+fmt.Sprintf(wrapper, names[i]))
		}
	}
	statement := fmt.Sprintf("LOAD DATA LOCAL INFILE 'Reader::%s' INTO TABLE %s CHARACTER SET utf8mb4 (%s)",
		w.session.lock, w.into, strings.Join(names, ", "))
	if assignments != nil {
		statement += " SET " + strings.Join(assignments, ", ")
	}
	data := sqldb.Join(encoded, rows)
	client.RegisterReaderHandler(w.session.lock, func() io.Reader { return &data })
	defer client.DeregisterReaderHandler(w.session.lock)
	err := w.write(ctx, statement, len(rows))
	if _, isServers := errors.AsType[*client.MySQLError](err); isServers && !components.IsPassing(err) {
		// The driver closes the connection after any error of LOAD DATA, such as a trigger's. INSERT can go on from one.
		w.loadFailed.Store(true)
		return components.Passing(fmt.Errorf("going on with INSERT, since LOAD DATA failed: %s", err.Error()))
	}
	return err
}

// statementBytes is about the size of an INSERT. MySQL takes a third longer over those of 1 MiB.
const statementBytes = 256 << 10

// insert is for a server that does not allow LOAD DATA LOCAL, as MySQL does not by default.
func (w *writer) insert(ctx context.Context, encoded *codec.Messages, rows []int) error {
	head := fmt.Sprintf("INSERT INTO %s (%s)", w.into, strings.Join(w.names, ", "))
	if len(rows) == 0 { // shows a missing right
		return w.write(ctx, head+" SELECT "+strings.Repeat("NULL, ", len(w.names)-1)+"NULL FROM DUAL WHERE false", 0)
	}
	limit := min(statementBytes, w.session.maxPacket/2)
	statement, count := []byte(head+" VALUES "), 0
	for i, row := range rows {
		statement, count = w.appendRow(statement, encoded.At(row)), count+1
		if len(statement)+1 >= w.session.maxPacket {
			return sqldb.Refusal{Reason: fmt.Errorf("the row is over the server's max_allowed_packet of %d bytes", w.session.maxPacket)}
		}
		if i == len(rows)-1 || len(statement)+len(encoded.At(rows[i+1])) > limit {
			if err := w.write(ctx, string(statement[:len(statement)-1]), count); err != nil {
				return err
			}
			statement, count = statement[:len(head+" VALUES ")], 0
		}
	}
	return nil
}

// appendRow ends with a comma. The values are escaped as for a string already.
func (w *writer) appendRow(dst, line []byte) []byte {
	dst = append(dst, '(')
	for i, value := range sqldb.Values(line) {
		if value == nil {
			dst = append(dst, "NULL,"...)
			continue
		}
		before, after, _ := strings.Cut(w.wrappers[i], "%s")
		dst = append(append(append(dst, before...), '\''), value...)
		dst = append(append(append(dst, '\''), after...), ',')
	}
	return append(dst[:len(dst)-1], "),"...)
}

// write runs a statement that should add a number of rows. LOAD DATA LOCAL only warns of a value that it changes or a
// row that it skips, and even a strict INSERT only notes that it has rounded a number or cut off spaces.
func (w *writer) write(ctx context.Context, statement string, rows int) error {
	added, err := w.session.Exec(ctx, sqldb.SQL(statement))
	if err != nil || rows == 0 {
		return err
	}
	warnings, err := sqldb.Rows(ctx, w.session, sqldb.SQL("SHOW WARNINGS"))
	if err != nil {
		return err
	}
	for _, warning := range warnings {
		if code, text := warning[1], warning[2]; !slices.Contains(harmless, code) {
			text = strings.ReplaceAll(strings.TrimSuffix(text, " at row 1"), w.into+".", "")
			return sqldb.Refusal{
				Reason: fmt.Errorf("%s (error %s)", text, code),
				Waits:  code == strconv.Itoa(noReferredRow), Duplicate: code == strconv.Itoa(duplicateKey),
			}
		}
	}
	if added != int64(rows) {
		return sqldb.Refusal{Reason: errors.New("the server passed over the row, and gave no reason")}
	}
	return nil
}

func (*writer) Blame(_ context.Context, err error) error {
	if inClass(err, "22", "23", "44") || is(err, ofARow...) {
		return sqldb.Refusal{Reason: err, Waits: is(err, noReferredRow), Duplicate: is(err, duplicateKey)}
	}
	return err
}

func (*writer) Finish(context.Context) error { return nil }

package sqldb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// Database is what a connection offers to [Input] and [Output].
type Database interface {
	Connection() components.Connection
	// Sound reports whether the connection was planned without a fault.
	Sound() bool
	// Identity is the same for connections that log in to one database as one user.
	Identity() string
	Syntax() *Syntax
	// Columns returns a query's columns, with the types in which they are read if the job names none.
	Columns(ctx context.Context, session Session, q Query) ([]arrow.Field, error)
	// Reader has the server check a query.
	Reader(ctx context.Context, session Session, request Request) (Reader, Shape, error)
	Target(to *Destination) Target
	// Resolve is [Transaction.Committed] for a transaction of an earlier run, of which only the ticket is left.
	Resolve(ctx context.Context, session Session, ticket []byte) (bool, error)
	// BeginScript opens a transaction for the user's own statements, with the server's usual settings.
	BeginScript(ctx context.Context, session Session, run *components.Run, usesTemporaryTables bool) (Transaction, error)
}

// Identity returns that of a server's connection. It holds any password of the URLs.
func Identity(e *components.Endpoint) (identity string) {
	for _, url := range e.URLs {
		identity += string(url) + "\n"
	}
	return identity + e.Username
}

// Request is what an input asks of its query.
type Request struct {
	Query       Query
	Fields      []arrow.Field
	Incremental string
	Zone        *time.Location
	RunID       string
	ByPosition  bool
}

// NumberColumns gives the query's columns, of which several may have one name, their numbers as names.
func (r *Request) NumberColumns(names []string) {
	for i := range names {
		names[i] = fmt.Sprint("jobrun_", i+1)
	}
	r.Query.Text = "WITH jobrun_numbered (" + strings.Join(names, ", ") + ") AS (" + r.Query.Text + "\n) SELECT * FROM jobrun_numbered"
}

// Find returns the places of the declared columns among the query's, and that of the incremental one, if any.
func (r *Request) Find(names []string) (places []int, key int, err error) {
	for i, declared := range r.Fields {
		place, err := schema.Find(named(names), declared.Name)
		if r.ByPosition && i < len(names) {
			place, err = i, nil
		} else if r.ByPosition {
			err = fmt.Errorf("%s is number %d, and the query has %d", declared.Name, i+1, len(names))
		}
		if err != nil {
			return nil, 0, fmt.Errorf("the schema has a column that the query lacks: %w", err)
		}
		places = append(places, place)
	}
	if r.Incremental != "" {
		key, err = schema.Find(named(names), r.Incremental)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("incremental must be a column of the query: %w", err)
	}
	return places, key, nil
}

// ErrNoSelect is for a query that cannot stand in a FROM.
var ErrNoSelect = errors.New("query must be a SELECT, which changes nothing")

// Shape is how to ask for a query's rows. In its SQL, the query is the table q.
type Shape struct {
	// Whole asks for all rows.
	Whole Query
	// Selected lists the declared columns, and then the incremental one, which is Key.
	Selected string
	Key      Key
	// Arrays are the lists that come from an array, and not from a JSON document.
	Arrays []arrow.Field
}

// Key is the incremental column.
type Key struct {
	// Name refers to it, Selected gives its text, and Order sorts by it, with nulls last.
	Name, Selected, Order string
	// Value, if set, returns what to bind for a text that Selected gave.
	Value func(text string) any
	// Counts says that it is a number, as from a sequence.
	Counts bool
	// Plausible is the condition that a value is one at which the watermark may stand: finite, and not in the future.
	Plausible string
	// WithinAYear is that with the clock put forward. It is needed only for a position that has no [Source].
	WithinAYear string
}

func (k Key) value(text string) any {
	if k.Value == nil {
		return text
	}
	return k.Value(text)
}

// Reader runs one input's queries.
type Reader interface {
	// Begin opens a read-only transaction with one snapshot.
	Begin(ctx context.Context, session Session) error
	// Each is [Session.Each] for a query of the [Shape]. Values are spelled as jobrun parses text, so bytes are in base64.
	Each(ctx context.Context, session Session, q Query, visit func(values [][]byte) error) error
	// Interrupt cancels whatever the session runs until finished is closed, and then closes the session.
	Interrupt(session Session, finished <-chan struct{})
	// Source describes where the rows come from. It is called in a transaction.
	Source(ctx context.Context, session Session) (*Source, error)
	// OpenTransactions names those that could still add to some values of the incremental column, which are given as
	// a query. It is called outside a transaction.
	OpenTransactions(ctx context.Context, session Session, values Query) ([]string, error)
}

// ReplicaReader is a [Reader] whose server may be a replica, to which some open transactions are unknown.
type ReplicaReader interface {
	// Aged returns the condition that a value of the incremental column is too old for those to add rows below it,
	// or nothing if there is no need. newest is the highest value.
	Aged(ctx context.Context, session Session, newest string) (string, error)
}

// Destination is what an output asks of its table.
type Destination struct {
	// Component is the output's name in the job.
	Component string
	Name      TableName
	Mode      string
	// Fields are the columns that are written, and Keys has places among them.
	Fields []arrow.Field
	Keys   []int
	Zone   *time.Location
	Stream bool
	// Creates says that a missing table is to be created.
	Creates bool
	// IsReadLater says that an input may read this database while the rows await their commit.
	IsReadLater bool
	// Run is set when the output opens. So is LedgerID, if this run or the last keeps a ledger. No other copy of the job has it.
	Run      *components.Run
	LedgerID string

	syntax  *Syntax
	history *History // nil unless the mode is scd2
	output  *Output
}

// Keyed reports whether the mode finds rows by their keys, which therefore may not be null.
func (d *Destination) Keyed() bool {
	return d.Mode == Upsert || d.Mode == Update || d.Mode == Delete || d.Mode == SCD2
}

// ClosesMissing reports whether the keys that a run does not bring count as deleted.
func (d *Destination) ClosesMissing() bool { return d.history != nil && d.history.Deletions == "close" }

// KeepsLedger reports whether each batch of a stream needs a ticket, so that its rows are not inserted again after a crash.
func (d *Destination) KeepsLedger() bool { return d.Stream && d.Mode == Insert && d.Run.Checkpoints }

// RunsSQL reports whether the user's own statements are part of the load.
func (d *Destination) RunsSQL() bool { return d.output.before != nil || d.output.after != nil }

// Adds reports whether a run's transaction would double rows, or the effect of the user's SQL, if it were done twice.
func (d *Destination) Adds() bool {
	return slices.ContainsFunc(d.Together(), func(d *Destination) bool { return d.Mode == Insert || d.RunsSQL() })
}

// Together returns the destinations that share this one's transaction, with itself.
func (d *Destination) Together() (all []*Destination) {
	if d.Stream {
		return []*Destination{d}
	}
	for _, o := range d.output.load.outputs {
		all = append(all, &o.destination)
	}
	return all
}

// Target writes one output's table.
type Target interface {
	// Describe looks at the table. It returns an open transaction in which the table exists, and which ROLLBACK ends.
	Describe(ctx context.Context, session Session) (*Table, Transaction, error)
	// Rehearse takes the place of Describe where there is no server, for a table such as create_table makes.
	Rehearse() error
	// Encode returns a message for each row that the table's types can hold exactly. It is called concurrently.
	Encode(record arrow.Record) (codec.Messages, []schema.RowError)
	// AppendRenumbered copies an encoded row with another number, for joining the rows of several batches.
	AppendRenumbered(dst, encoded []byte, row int) []byte
	Begin(ctx context.Context, session Session) (Transaction, error)
	// NewWriter takes a transaction that any target of the same database began.
	NewWriter(ctx context.Context, in Transaction) (Writer, error)
}

// Discarder is a [Target] that makes something outside the transaction, which must go if the run fails.
type Discarder interface {
	Discard(ctx context.Context) error
}

// Table is what the shared statements need to know. Its names are as SQL spells them.
type Table struct {
	Name string
	// Create makes the table, if that is part of the load. Lock keeps other writers out before its rows are deleted or versioned.
	Create, Lock []Query
	// Columns are all that it has, and Written has the place among them of each of the destination's.
	Columns []Column
	Written []int
	// Family has the ids of the tables that hold its rows, and Referrers are the others with a foreign key to those.
	Family         []string
	Referrers      []Referrer
	RefersToItself bool
	// Staged, if set, is a temporary table in which [Writer.Send] leaves the rows, numbered in the column jobrun_row.
	// The shared statements then write them by their keys.
	Staged string
	// Seen is a temporary table with just the keys. A writer begins with it empty if [Destination.ClosesMissing].
	Seen string
}

// Referrer is a table with a foreign key.
type Referrer struct {
	ID, Name string
	// Cascades says that deleting the rows that it refers to changes its own.
	Cascades bool
}

// Transaction is an open transaction. After a passing fault only Committed and InDoubt are called.
type Transaction interface {
	// Exec runs all of the statements or none.
	Exec(ctx context.Context, statements ...Query) error
	// Prepare does all that can be done before the commit. It returns a ticket by which a later run
	// can find out what became of the transaction, or nil if the database could not tell.
	Prepare(ctx context.Context) (ticket []byte, err error)
	Commit(ctx context.Context) error
	// InDoubt reports whether Commit failed in a way that leaves the outcome open.
	InDoubt() bool
	// Committed asks on another session what became of a transaction whose own was lost, and sees to it that it holds no locks.
	Committed(ctx context.Context, other Session) (bool, error)
}

// ErrCannotTell is for a commit whose outcome will never be known.
var ErrCannotTell = errors.New("the server cannot tell whether it has committed")

// ErrUnreplicated is for a commit that a failover would undo.
var ErrUnreplicated = errors.New("the server has committed, but its synchronous standby has not confirmed that")

// Writer writes one table in one transaction.
type Writer interface {
	// Send writes all of the given rows, in order, or none.
	Send(ctx context.Context, encoded *codec.Messages, rows []int) error
	// Blame returns a [Refusal] for an error that is the fault of some row, and not of the table, the user or the server.
	Blame(ctx context.Context, err error) error
	// Finish follows the last row of a run that ends.
	Finish(ctx context.Context) error
}

// OrphanFinder is a [Writer] whose server takes rows that refer to each other only in one statement.
type OrphanFinder interface {
	// FindOrphans returns the rows that refer, however indirectly, to one that is neither among them nor in the table.
	FindOrphans(ctx context.Context, encoded *codec.Messages, rows []int) (map[int]bool, error)
}

// Refusal is the reason why a table does not take a row.
type Refusal struct {
	Reason error
	// Waits says that the row may refer to one of the same table that is not there yet.
	Waits bool
	// Duplicate says that the table has a row with the same unique key.
	Duplicate bool
}

func (r Refusal) Error() string { return r.Reason.Error() }

package schema_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/memory"

	"github.com/jobrun/jobrun/schema"
)

const everyType = `{b: boolean, i: int, l: long, f: float, d: double, m: "decimal(9,2)", s: string, y: bytes, day: date,
  ts: timestamp, tags: list<string>, legs: [{n: long}], trader: {id: int, desk: string}}`

// sample is made by Arrow's own reader, and sliced so that no column starts at its buffer's start.
func sample(t *testing.T) arrow.Record {
	t.Helper()
	columns, err := schema.Parse(everyType)
	if err != nil {
		t.Fatal(err)
	}
	const full = `{"b":true,"i":%d,"l":2,"f":1.5,"d":2.5,"m":"3.25","s":"%s","y":"AAE=","day":"2027-01-02","ts":"2027-01-02T03:00:00Z",
	  "tags":["a",null,"%[2]s"],"legs":[{"n":%[1]d},null],"trader":{"id":%[1]d,"desk":"%[2]s"}}`
	rows := []string{fmt.Sprintf(full, 0, "dropped"), fmt.Sprintf(full, 1, "short"), "{}", fmt.Sprintf(full, 3, strings.Repeat("long", 9)), `{"s":"","tags":[]}`}
	record, _, err := array.RecordFromJSON(memory.DefaultAllocator, columns, strings.NewReader("["+strings.Join(rows, ",")+"]"))
	if err != nil {
		t.Fatal(err)
	}
	return record.NewSlice(1, 5)
}

func TestTakeAndConcatKeepEveryValue(t *testing.T) {
	record := sample(t)
	rows := []int32{3, 0, 2, 2, 1}
	var singles []arrow.Record
	for _, row := range rows {
		singles = append(singles, record.NewSlice(int64(row), int64(row)+1))
	}
	for _, got := range []arrow.Record{schema.TakeRecord(record, rows, nil), schema.Concat(singles)} {
		for i, want := range singles {
			if !array.RecordEqual(got.NewSlice(int64(i), int64(i)+1), want) {
				t.Errorf("row %d of %v is not %v", i, got, want)
			}
		}
	}
	for _, column := range record.Columns() {
		if got := schema.Take(column, []int32{-1, 0}); !got.IsNull(0) || !array.SliceEqual(got, 1, 2, column, 0, 1) {
			t.Errorf("taking row -1 gave %v", got)
		}
	}
}

func TestUnusedColumnsAndFieldsComeOutNull(t *testing.T) {
	taken := schema.TakeRecord(sample(t), []int32{0}, schema.UsePath("i").Union(schema.UsePath("trader", "desk")))
	var got []string
	for _, column := range taken.Columns() {
		got = append(got, string(schema.AppendText(nil, column, 0)))
	}
	if got = slices.DeleteFunc(got, func(text string) bool { return text == "" }); !slices.Equal(got, []string{"1", `{"id":null,"desk":"short"}`}) {
		t.Errorf("got %q", got)
	}
}

func TestTruncateTakesBackWholeAndHalfWrittenRows(t *testing.T) {
	record := sample(t)
	for _, column := range record.Columns() {
		builder := schema.NewBuilder(column.DataType(), 0)
		builder.AppendFrom(column, 0)
		builder.AppendNull()
		builder.AppendFrom(column, 2)
		builder.Data = append(builder.Data, "half"...)
		if len(builder.Children) > 0 {
			builder.Children[0].AppendNull()
		}
		builder.Truncate(1)
		for row := 1; row < column.Len(); row++ {
			builder.AppendFrom(column, row)
		}
		if got := builder.Finish(); !array.Equal(got, column) {
			t.Errorf("got %v, want %v", got, column)
		}
	}
}

func ExampleParse() {
	columns, err := schema.Parse("{id: long not null, trader: {desk: string}, tags: list<string>}")
	if err != nil {
		panic(err)
	}
	fmt.Println(schema.Describe(columns.Fields()), columns.Field(0).Nullable)
	_, err = schema.Find(columns.Fields(), "tag")
	fmt.Println(err)
	// Output:
	// {id: long, trader: {desk: string}, tags: list<string>} false
	// unknown column "tag"; did you mean "tags"?
}

package orders

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"strconv"
	"testing"
)

func TestEveryFormatHasTheSameOrders(t *testing.T) {
	const rows = 3 * batchRows / 2
	var lines, table bytes.Buffer
	if err := New(7).WriteJSONLines(&lines, rows); err != nil {
		t.Fatal(err)
	}
	if err := New(7).WriteCSV(&table, rows); err != nil {
		t.Fatal(err)
	}
	messages, bodies, cells := New(7).JSON(rows), New(7).EFTL(rows), must(csv.NewReader(&table).ReadAll())[1:]
	if !bytes.Equal(bytes.TrimSpace(lines.Bytes()), bytes.Join(messages, []byte{'\n'})) {
		t.Error("the file and the messages differ")
	}
	if size := lines.Len() / rows; size < 205 || size > 225 {
		t.Errorf("an order has %d bytes", size)
	}
	symbols := map[string]bool{}
	for i := range rows {
		var plain struct {
			Symbol, Note string
			Price        float64
		}
		var wrapped struct {
			ID    int
			Price map[string]float64
		}
		if json.Unmarshal(messages[i], &plain) != nil || json.Unmarshal(bodies[i], &wrapped) != nil ||
			wrapped.Price["_d_"] != plain.Price || cells[i][0] != strconv.Itoa(wrapped.ID) || cells[i][8] != plain.Note {
			t.Fatalf("these differ:\n%s\n%s\n%q", messages[i], bodies[i], cells[i])
		}
		symbols[plain.Symbol] = true
	}
	if len(symbols) != symbolCount {
		t.Errorf("there are %d symbols", len(symbols))
	}
}

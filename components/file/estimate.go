package file

// About how many bytes a row takes in a format that has its own schema, such as Parquet, and in text.
const (
	packedRowBytes = 50
	textRowBytes   = 120
)

// EstimateRows lets a query order its joins. It asks a server only if Plan has done so too.
func (in *Input) EstimateRows() int64 {
	if in.server != nil && !in.schemaFromFiles {
		return 0
	}
	in.connect(nil)
	defer in.disconnect()
	files, _ := in.samples() // the run reports what is wrong with them
	var rows int64
	for _, file := range files {
		rowBytes := int64(textRowBytes)
		if format, err := in.formatOf(string(file.Path)); err == nil && format.hasSchema() {
			rowBytes = packedRowBytes
		}
		rows += 1 + file.Size/rowBytes
	}
	return rows
}

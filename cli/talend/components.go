package talend

func needsInput(kind string) bool { return readerFor(kind) != nil }

// flowFor returns the translation of a kind of component that has rows, or nil.
func flowFor(kind string) func(*step) {
	switch kind {
	case "tDBInput":
		return (*step).readQuery
	case "tFileInputDelimited":
		return (*step).readDelimited
	case "tFileInputExcel":
		return (*step).readExcel
	case "tFileInputPositional":
		return (*step).readPositional
	case "tFileInputFullRow":
		return (*step).readLines
	case "tFileInputXML":
		return (*step).readXML
	case "tFileInputJSON":
		return (*step).readJSON
	case "tHashInput":
		return (*step).readHash
	case "tRowGenerator":
		return (*step).generate
	case "tFixedFlowInput":
		return (*step).fixedRows
	case "tLogCatcher":
		return (*step).catchFailure
	case "tJMSInput":
		return (*step).readJMS
	case "tKafkaInput":
		return (*step).readKafka
	case "tRESTClient":
		return (*step).restClient
	case "tHttpRequest":
		return (*step).httpRequest
	}
	return readerFor(kind)
}

// readerFor returns the translation of a kind of component that does nothing without an input, or nil.
func readerFor(kind string) func(*step) {
	switch kind {
	case "tMap":
		return (*step).mapper
	case "tJoin":
		return (*step).join
	case "tFilterRow":
		return (*step).filterRows
	case "tFilterColumns":
		return func(s *step) { s.give(s.fill(s.in, "", s.columns(), nil), "FLOW") }
	case "tReplicate", "tFlowMeter", "tDBCommit":
		return func(s *step) { s.give(s.in, "FLOW") }
	case "tDie":
		return (*step).dieAtRow
	case "tUnite":
		return (*step).unite
	case "tUniqRow":
		return (*step).dedupe
	case "tSortRow":
		return (*step).sort
	case "tAggregateRow", "tAggregateSortedRow":
		return (*step).aggregate
	case "tDenormalize":
		return (*step).denormalize
	case "tNormalize":
		return (*step).normalize
	case "tSplitRow":
		return (*step).splitRow
	case "tSampleRow":
		return (*step).sample
	case "tReplace":
		return (*step).replace
	case "tConvertType":
		return (*step).convertTypes
	case "tSchemaComplianceCheck":
		return (*step).checkSchema
	case "tJavaRow":
		return (*step).javaRow
	case "tExtractDelimitedFields":
		return (*step).extractDelimited
	case "tExtractRegexFields":
		return (*step).extractMatches
	case "tExtractJSONFields":
		return (*step).extractJSON
	case "tExtractXMLField":
		return (*step).extractXML
	case "tWriteJSONField":
		return (*step).writeJSONField
	case "tDBOutput", "tDBOutputBulkExec":
		return (*step).writeTable
	case "tDBSCD":
		return (*step).writeDimension
	case "tLogRow":
		return (*step).logRows
	case "tFileOutputDelimited", "tDBOutputBulk":
		return (*step).writeDelimited
	case "tFileOutputExcel":
		return (*step).writeExcel
	case "tFileOutputPositional":
		return (*step).writePositional
	case "tFileOutputJSON":
		return (*step).writeJSON
	case "tFileOutputXML":
		return (*step).writeXML
	case "tHashOutput":
		return (*step).writeHash
	case "tJMSOutput":
		return (*step).writeJMS
	case "tKafkaOutput":
		return (*step).writeKafka
	}
	return nil
}

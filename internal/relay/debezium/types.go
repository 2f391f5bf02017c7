package debezium

// Postgres's types as Kafka Connect's, and their values as JSON.

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/relay"
)

// field is a schema as Connect's JsonConverter writes it.
type field struct {
	Type       string            `json:"type"`
	Items      *field            `json:"items,omitempty"`
	Optional   bool              `json:"optional"`
	Name       string            `json:"name,omitempty"`
	Version    int               `json:"version,omitempty"`
	Parameters map[string]string `json:"parameters,omitempty"`
	Field      string            `json:"field,omitempty"`
}

const (
	decimalName   = "org.apache.kafka.connect.data.Decimal"
	dateName      = "io.debezium.time.Date"
	timeName      = "io.debezium.time.MicroTime"
	timestampName = "io.debezium.time.MicroTimestamp"
	zonedName     = "io.debezium.time.ZonedTimestamp"
)

// fieldTypes has the types that are not plain strings, except for numeric. Times are in
// microseconds whatever their precision, since a migration may change that in passing.
var fieldTypes = map[uint32]field{
	pgtype.BoolOID:        {Type: "boolean"},
	pgtype.Int2OID:        {Type: "int16"},
	pgtype.Int4OID:        {Type: "int32"},
	pgtype.Int8OID:        {Type: "int64"},
	pgtype.Float4OID:      {Type: "float"},
	pgtype.Float8OID:      {Type: "double"},
	pgtype.ByteaOID:       {Type: "bytes"},
	pgtype.UUIDOID:        {Type: "string", Name: "io.debezium.data.Uuid", Version: 1},
	pgtype.JSONOID:        {Type: "string", Name: "io.debezium.data.Json", Version: 1},
	pgtype.JSONBOID:       {Type: "string", Name: "io.debezium.data.Json", Version: 1},
	pgtype.DateOID:        {Type: "int32", Name: dateName, Version: 1},
	pgtype.TimeOID:        {Type: "int64", Name: timeName, Version: 1},
	pgtype.TimestampOID:   {Type: "int64", Name: timestampName, Version: 1},
	pgtype.TimestamptzOID: {Type: "string", Name: zonedName, Version: 1},

	pgtype.BoolArrayOID:    arrayOf("boolean"),
	pgtype.Int2ArrayOID:    arrayOf("int16"),
	pgtype.Int4ArrayOID:    arrayOf("int32"),
	pgtype.Int8ArrayOID:    arrayOf("int64"),
	pgtype.Float4ArrayOID:  arrayOf("float"),
	pgtype.Float8ArrayOID:  arrayOf("double"),
	pgtype.TextArrayOID:    arrayOf("string"),
	pgtype.VarcharArrayOID: arrayOf("string"),
}

func arrayOf(items string) field {
	return field{Type: "array", Items: &field{Type: items, Optional: true}}
}

func fieldOf(column unbottle.Column, asText bool) field {
	f, mapped := fieldTypes[column.OID]
	// A negative scale sets bit 10, and so exceeds any precision.
	precision, scale := int(column.Modifier-4)>>16, int(column.Modifier-4)&0x7FF
	switch {
	case !asText && column.OID == pgtype.NumericOID && column.Modifier >= 4 && scale <= precision:
		f = field{Type: "bytes", Name: decimalName, Version: 1, Parameters: map[string]string{
			"scale": strconv.Itoa(scale), "connect.decimal.precision": strconv.Itoa(precision),
		}}
	case asText || !mapped:
		f = field{Type: "string"}
	}
	f.Field, f.Optional = column.Name, !column.Key
	return f
}

// A form is how values are written. Fields of one form write equal text alike.
type form uint8

const (
	formText form = iota
	formNumber
	formBool
	formBytes
	formDate
	formTime
	formTimestamp
	formZoned
	// formArray is added to the items' form.
	formArray form = 0x80
)

func (f *field) form() form {
	switch f.Name {
	case decimalName:
		return formNumber
	case dateName:
		return formDate
	case timeName:
		return formTime
	case timestampName:
		return formTimestamp
	case zonedName:
		return formZoned
	}
	switch {
	case f.Items != nil:
		return formArray | f.Items.form()
	case f.Type == "string":
		return formText
	case f.Type == "boolean":
		return formBool
	case f.Type == "bytes":
		return formBytes
	}
	return formNumber
}

const secondsPerDay = 24 * 60 * 60

// layouts are Postgres's. They leave out the infinities, 24:00:00, and years outside 1 to 9999.
var layouts = [...]string{
	formDate:      "2006-01-02",
	formTime:      "15:04:05.999999",
	formTimestamp: "2006-01-02 15:04:05.999999",
	formZoned:     "2006-01-02 15:04:05.999999+00",
}

// encode appends the JSON for Postgres's text, and reports whether the form can hold it.
func (f form) encode(dst []byte, text string) (_ []byte, fits bool) {
	switch f {
	case formText:
		return relay.AppendString(dst, text), true
	case formNumber: // Connect would read "NaN" and "Infinity" as zero
		return append(dst, text...), text != "" && text[len(text)-1] >= '0' && text[len(text)-1] <= '9'
	case formBool:
		return strconv.AppendBool(dst, text == "t"), true
	case formBytes:
		data, err := hex.DecodeString(strings.TrimPrefix(text, `\x`))
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"'), err == nil
	case formDate, formTime, formTimestamp, formZoned:
		t, err := time.Parse(layouts[f], text)
		return f.appendTime(dst, t), err == nil
	}
	return (f &^ formArray).encodeArray(dst, text)
}

func (f form) appendTime(dst []byte, t time.Time) []byte {
	switch f {
	case formDate:
		return strconv.AppendInt(dst, t.Unix()/secondsPerDay, 10)
	case formTime:
		return strconv.AppendInt(dst, t.Sub(t.Truncate(24*time.Hour)).Microseconds(), 10)
	case formTimestamp:
		return strconv.AppendInt(dst, t.UnixMicro(), 10)
	}
	return t.AppendFormat(dst, `"2006-01-02T15:04:05.000000Z"`)
}

// encodeArray takes arrays of one dimension that start at 1.
func (f form) encodeArray(dst []byte, text string) (_ []byte, fits bool) {
	rest, fits := strings.CutPrefix(text, "{")
	if !fits || strings.HasPrefix(rest, "{") {
		return dst, false
	}
	dst = append(dst, '[')
	for rest = strings.TrimSuffix(rest, "}"); fits && rest != ""; {
		var item string
		var quoted bool
		if item, quoted, rest = cutItem(rest); item == "NULL" && !quoted {
			dst = append(dst, "null"...)
		} else {
			dst, fits = f.encode(dst, item)
		}
		if rest != "" {
			dst = append(dst, ',')
		}
	}
	return append(dst, ']'), fits
}

func cutItem(text string) (item string, quoted bool, rest string) {
	if text[0] != '"' {
		item, rest, _ = strings.Cut(text, ",")
		return item, false, rest
	}
	var plain []byte
	i := 1
	for ; i < len(text)-1 && text[i] != '"'; i++ {
		if text[i] == '\\' {
			i++
		}
		plain = append(plain, text[i])
	}
	return string(plain), true, text[min(i+2, len(text)):]
}

// decode undoes encode.
func (f form) decode(raw json.RawMessage) (text string, err error) {
	switch f {
	case formText:
		err = json.Unmarshal(raw, &text)
		return text, err
	case formNumber:
		return string(raw), nil
	case formBool:
		return string(raw[:1]), nil
	case formBytes:
		var data []byte
		err = json.Unmarshal(raw, &data)
		return fmt.Sprintf(`\x%x`, data), err
	case formDate, formTime, formTimestamp:
		n, err := strconv.ParseInt(string(raw), 10, 64)
		if f == formDate {
			n *= secondsPerDay * 1_000_000
		}
		return time.UnixMicro(n).UTC().Format(layouts[f]), err
	case formZoned:
		var t time.Time
		err = json.Unmarshal(raw, &t)
		return t.Format(layouts[f]), err
	}
	return (f &^ formArray).decodeArray(raw)
}

var arrayEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func (f form) decodeArray(raw json.RawMessage) (string, error) {
	var items []json.RawMessage
	if err := json.Unmarshal(raw, &items); err != nil {
		return "", err
	}
	texts := make([]string, len(items))
	for i, item := range items {
		text, err := f.decode(item)
		switch {
		case string(item) == "null":
			text = "NULL"
		case err != nil:
			return "", err
		case text == "" || strings.EqualFold(text, "NULL") || strings.ContainsAny(text, "\"\\{}, \t\n\r\v\f"):
			text = `"` + arrayEscapes.Replace(text) + `"`
		}
		texts[i] = text
	}
	return "{" + strings.Join(texts, ",") + "}", nil
}

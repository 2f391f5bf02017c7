package mirror

import (
	"github.com/jackc/pgx/v5/pgtype"
)

// valueType is a type under all its domains and arrays, as the target knows it. The
// zero OID stands for a type that the target lacks.
type valueType struct {
	OID      uint32
	Name     string
	Modifier int32
	Arrays   int
}

const (
	noModifier = -1
	// modifierBase is what Postgres adds to the modifiers of numeric, char and varchar.
	modifierBase = 4
)

// integerDigits is how many decimal digits the largest value of an integer type has.
var integerDigits = map[uint32]int32{pgtype.Int2OID: 5, pgtype.Int4OID: 10, pgtype.OIDOID: 10, pgtype.Int8OID: 19}

// widenings pairs a type with one that holds its every value, whatever their modifiers.
var widenings = map[[2]uint32]bool{
	{pgtype.Int2OID, pgtype.Int4OID}: true, {pgtype.Int2OID, pgtype.Int8OID}: true, {pgtype.Int4OID, pgtype.Int8OID}: true,
	{pgtype.OIDOID, pgtype.Int8OID}: true, {pgtype.Int2OID, pgtype.Float4OID}: true, {pgtype.Int2OID, pgtype.Float8OID}: true,
	{pgtype.Int4OID, pgtype.Float8OID}: true, {pgtype.Float4OID, pgtype.Float8OID}: true,
	{pgtype.DateOID, pgtype.TimestampOID}: true, {pgtype.JSONBOID, pgtype.JSONOID}: true, {pgtype.CIDROID, pgtype.InetOID}: true,
}

// holds reports whether a column of this type is proved to keep every value of the
// source's type, unrounded and uncut. Whatever is not listed here is not proved.
func (t valueType) holds(source valueType) bool {
	switch {
	case t.isText() && (t.Arrays == 0 || t.Arrays == source.Arrays):
		return true
	case t.Arrays != source.Arrays:
		return false
	case t.OID == source.OID:
		return t.Modifier == noModifier || t.Modifier == source.Modifier || t.boundsHold(source)
	case t.OID == pgtype.VarcharOID:
		return source.printedLength() > 0 && source.printedLength() <= t.Modifier-modifierBase
	case t.OID == pgtype.VarbitOID && source.OID == pgtype.BitOID:
		return t.Modifier == noModifier || t.boundsHold(source)
	case t.OID == pgtype.NumericOID && integerDigits[source.OID] > 0:
		whole, scale := t.digits()
		return t.Modifier == noModifier || whole >= integerDigits[source.OID] && scale >= 0
	case source.OID == pgtype.NumericOID && source.Modifier != noModifier && t.OID != pgtype.OIDOID:
		whole, scale := source.digits()
		return scale <= 0 && whole < integerDigits[t.OID]
	}
	return widenings[[2]uint32{source.OID, t.OID}]
}

// relabels reports whether Postgres gives a column this wider type without rewriting it.
func (t valueType) relabels(old valueType) bool {
	if t == old || !t.holds(old) {
		return false
	}
	_, scale := t.digits()
	_, oldScale := old.digits()
	return old.OID == pgtype.VarcharOID && (t.OID == pgtype.VarcharOID || t.OID == pgtype.TextOID) ||
		old.OID == pgtype.NumericOID && t.OID == old.OID && (t.Modifier == noModifier || scale == oldScale)
}

// isText reports whether the type keeps any text as it is given. A char would not
// tell trailing spaces apart.
func (t valueType) isText() bool {
	return t.OID == pgtype.TextOID || t.OID == pgtype.VarcharOID && t.Modifier == noModifier || t.Name == "citext"
}

// boundsHold compares a modifier with a different one.
func (t valueType) boundsHold(source valueType) bool {
	bounded := source.Modifier != noModifier
	switch t.OID {
	case pgtype.VarcharOID, pgtype.VarbitOID:
		return bounded && source.Modifier <= t.Modifier
	case pgtype.NumericOID:
		whole, scale := t.digits()
		sourceWhole, sourceScale := source.digits()
		return bounded && whole >= sourceWhole && scale >= sourceScale
	case pgtype.TimeOID, pgtype.TimetzOID, pgtype.TimestampOID, pgtype.TimestamptzOID:
		return secondsPrecision(t.Modifier) >= secondsPrecision(source.Modifier)
	case pgtype.IntervalOID:
		const allFields = 0x7fff
		fields := t.Modifier >> 16 & allFields
		return (fields == allFields || fields == source.Modifier>>16&allFields) && secondsPrecision(t.Modifier) >= secondsPrecision(source.Modifier)
	}
	return false // a char of another length has other padding
}

// secondsPrecision reads the low half of a modifier, which is all ones for the default.
func secondsPrecision(modifier int32) int32 { return min(modifier&0xffff, 6) }

// digits returns how many a numeric has before and after its point.
func (t valueType) digits() (whole, scale int32) {
	packed := t.Modifier - modifierBase
	scale = (packed&0x7ff ^ 1024) - 1024 // eleven bits, signed
	return packed>>16 - scale, scale
}

// printedLength returns the most characters that a value has as text, or zero if
// that is not known.
func (t valueType) printedLength() int32 {
	if t.OID == pgtype.BPCharOID && t.Modifier != noModifier {
		return t.Modifier - modifierBase
	}
	if digits := integerDigits[t.OID]; digits > 0 {
		return digits + 1
	}
	return map[uint32]int32{pgtype.BoolOID: 1, pgtype.UUIDOID: 36, pgtype.NameOID: 63}[t.OID]
}

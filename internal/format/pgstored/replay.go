package pgstored

import "github.com/unbottle/unbottle"

// Replay is how to repeat a schema change on a database that was the source's equal.
type Replay struct {
	// Gap says why that cannot be done, and Skipped why it is not meant to be.
	Gap     string `json:"gap,omitempty"`
	Skipped string `json:"skipped,omitempty"`

	// SQL has single statements, to be run under Settings.
	SQL      []string          `json:"sql,omitempty"`
	Settings map[string]string `json:"settings,omitempty"`
	// Roles are those of the source that they may name.
	Roles []string `json:"roles,omitempty"`
	// Privileges is set if they only say who owns or may use something.
	Privileges bool `json:"privileges,omitempty"`
	// Disowned lists the roles of a DROP OWNED, whose privileges are to go as well.
	Disowned []string `json:"disowned,omitempty"`
	// Early is set if they add an enum's label, which does no harm ahead of time.
	Early bool `json:"early,omitempty"`
	// Replaced lists the tables whose rows are sent again after it.
	Replaced []unbottle.TableName `json:"replaced,omitempty"`
	// Fills has the values that new columns have in old rows. It may list older columns too.
	Fills []Fill `json:"fills,omitempty"`

	// Objects are as the source's catalog had them afterwards, printed by Postgres Major.
	Objects []Object `json:"objects,omitempty"`
	Major   int      `json:"major,omitempty"`
	// Raced is set if they may lack what other DDL did that committed first.
	Raced bool `json:"raced,omitempty"`
	// Restates names the kinds of part that SQL may not get right, and that are then to
	// be taken from the objects' shapes.
	Restates []string `json:"restates,omitempty"`
}

// Fill is a column's value in the rows that are older than it, for a table or a partition.
type Fill struct {
	Table  unbottle.TableName `json:"table"`
	Column string             `json:"column"`
	Value  *string            `json:"value"` // nil for NULL
}

// Object is a thing in the catalog. Type, Names and Args are for pg_get_object_address.
type Object struct {
	Type     string   `json:"type"`
	Names    []string `json:"names"`
	Args     []string `json:"args,omitempty"`
	Identity string   `json:"identity"`
	// Created is set if the statement made it.
	Created bool `json:"created,omitempty"`
	// Shape has the definition of each of its parts, such as "column id".
	Shape map[string]string `json:"shape,omitempty"`
}

package mindio

import "strings"

// fieldSet is a subset of a request's fields.
type fieldSet uint16

const (
	stepField fieldSet = 1 << iota
	repairIDField
	repairTypeField
	rollbackKindField
	rankField
	hotSwitchField
	storeOKField
	arfField
	zitField
	ranksField
	groupsField
	unitsField
	textField

	variableFields = ranksField | groupsField | unitsField | textField
)

// requestFields names the fields as JSON does, because errors quote them and people type requests as JSON.
var requestFields = [...]struct {
	field fieldSet
	name  string
	isSet func(*Request) bool
}{
	{stepField, "step", func(r *Request) bool { return r.Step != 0 }},
	{repairIDField, "repair_id", func(r *Request) bool { return r.RepairID != 0 }},
	{repairTypeField, "repair_type", func(r *Request) bool { return r.RepairType != 0 }},
	{rollbackKindField, "rollback_kind", func(r *Request) bool { return r.RollbackKind != 0 }},
	{rankField, "rank", func(r *Request) bool { return r.Rank != 0 }},
	{hotSwitchField, "hot_switch", func(r *Request) bool { return r.HotSwitch }},
	{storeOKField, "store_ok", func(r *Request) bool { return r.StoreOK }},
	{arfField, "arf", func(r *Request) bool { return r.ARF }},
	{zitField, "zit", func(r *Request) bool { return r.ZIT }},
	{ranksField, "ranks", func(r *Request) bool { return len(r.Ranks) > 0 }},
	{groupsField, "groups", func(r *Request) bool { return len(r.Groups) > 0 }},
	{unitsField, "units", func(r *Request) bool { return len(r.Units) > 0 }},
	{textField, "text", func(r *Request) bool { return r.Text != "" }},
}

func (r *Request) setFields() (set fieldSet) {
	for _, f := range requestFields {
		if f.isSet(r) {
			set |= f.field
		}
	}
	return set
}

// names lists the fields, with ranksName for Request.Ranks.
func (s fieldSet) names(ranksName string) string {
	if s == 0 {
		return "no fields"
	}
	var names []string
	for _, f := range requestFields {
		switch {
		case s&f.field == 0:
		case f.field == ranksField:
			names = append(names, ranksName)
		default:
			names = append(names, f.name)
		}
	}
	return strings.Join(names, ", ")
}

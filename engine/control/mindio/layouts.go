package mindio

// layout is the shape of a request's body. The padding is that of MindIO's C structs on a 64-bit machine.
type layout struct {
	uses fieldSet
	walk func(c *codec, r *Request, sn *uint16)
}

const (
	emptyGroupSize = 8
	unitSize       = 16
)

var bareLayout = layout{0, func(c *codec, _ *Request, sn *uint16) {
	field16(c, sn)
}}

var broadcastLayout = layout{arfField | zitField | textField, func(c *codec, r *Request, sn *uint16) {
	c.flag(&r.ARF)
	c.flag(&r.ZIT)
	field16(c, sn)
	c.text(&r.Text)
}}

var prelockLayout = layout{stepField, func(c *codec, r *Request, sn *uint16) {
	field16(c, sn)
	c.pad(6)
	field64(c, &r.Step)
}}

var pauseLayout = layout{stepField | hotSwitchField, func(c *codec, r *Request, sn *uint16) {
	prelockLayout.walk(c, r, sn)
	c.flag(&r.HotSwitch)
	c.pad(7)
}}

// MindIO sends the struct of pause, with nothing filled in but the sn.
var continueLayout = layout{0, func(c *codec, _ *Request, sn *uint16) {
	field16(c, sn)
	c.pad(22)
}}

var deviceLayout = layout{repairTypeField, func(c *codec, r *Request, sn *uint16) {
	field16(c, sn)
	field32(c, &r.RepairType)
}}

var renameLayout = layout{rankField, func(c *codec, r *Request, sn *uint16) {
	field32(c, &r.Rank)
	field16(c, sn)
	c.pad(2)
}}

var repairLayout = layout{
	stepField | repairIDField | repairTypeField | ranksField | unitsField,
	func(c *codec, r *Request, sn *uint16) {
		field32(c, &r.RepairID)
		field32(c, &r.RepairType)
		units := c.count(len(r.Units))
		c.pad(4)
		field64(c, &r.Step)
		field16(c, sn)
		c.pad(2)
		c.countedRanks(&r.Ranks)
		c.units(&r.Units, units)
	},
}

const rollbackFields = stepField | repairIDField | rollbackKindField

func walkRollbackHead(c *codec, r *Request, sn *uint16) {
	field64(c, &r.Step)
	field32(c, &r.RepairID)
	field16(c, &r.RollbackKind)
	field16(c, sn)
}

var rollbackLayout = layout{rollbackFields, func(c *codec, r *Request, sn *uint16) {
	walkRollbackHead(c, r, sn)
	c.pad(8) // This includes a text length of 0, which processors do not read.
}}

var upgradeRollbackLayout = layout{rollbackFields | textField, func(c *codec, r *Request, sn *uint16) {
	walkRollbackHead(c, r, sn)
	c.text(&r.Text)
	c.pad(4) // The text starts inside the struct's own padding, which is counted all the same.
}}

var saveCkptLayout = layout{
	stepField | repairIDField | storeOKField | groupsField,
	func(c *codec, r *Request, sn *uint16) {
		field32(c, &r.RepairID)
		groups := c.count(len(r.Groups))
		field64(c, &r.Step)
		field16(c, sn)
		c.flag(&r.StoreOK)
		c.pad(1)
		c.groups(&r.Groups, groups)
		c.pad(4) // The same padding as in upgrade_rollback.
	},
}

var downgradeRebuildLayout = layout{repairIDField | groupsField | textField, func(c *codec, r *Request, sn *uint16) {
	groups := c.count(len(r.Groups))
	field32(c, &r.RepairID)
	field16(c, sn)
	c.pad(2)
	c.groups(&r.Groups, groups)
	c.text(&r.Text)
}}

var ptCommLayout = layout{repairIDField | ranksField, func(c *codec, r *Request, sn *uint16) {
	ranks := c.count(len(r.Ranks))
	field32(c, &r.RepairID)
	field16(c, sn)
	c.pad(2)
	c.ranks(&r.Ranks, ranks)
}}

func withText(base layout) layout {
	return layout{base.uses | textField, func(c *codec, r *Request, sn *uint16) {
		base.walk(c, r, sn)
		c.text(&r.Text)
	}}
}

func (c *codec) groups(list *[]Group, count uint32) {
	groups := sized(c, list, count, emptyGroupSize, "groups")
	for i := range groups {
		field32(c, &groups[i].Index)
		c.countedRanks(&groups[i].Ranks)
	}
}

func (c *codec) units(list *[]Unit, count uint32) {
	units := sized(c, list, count, unitSize, "units")
	for i := range units {
		unit := &units[i]
		field32(c, &unit.Source)
		field32(c, &unit.Destination)
		field16(c, &unit.ReplicaIndex)
		field16(c, &unit.GroupIndex)
		field16(c, &unit.Kind)
		c.pad(2)
	}
}

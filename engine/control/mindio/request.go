package mindio

import (
	"rankcall/engine/action"
	"rankcall/engine/internal/acclink"
	"rankcall/engine/internal/errs"
)

// Request is the body of one op. Fields that the op does not use must be zero.
//
//	Op                    Fields
//	broadcast_ip          ARF, ZIT, Text (the backup controllers, as "rank:ip|rank:ip")
//	prelock               Step
//	pause                 Step, HotSwitch
//	device_stop           RepairType
//	device_clean          RepairType
//	repair                Step, RepairID, RepairType, Ranks, Units (at least one)
//	upgrade_repair        the same, and Text
//	rollback              Step, RepairID, RollbackKind
//	upgrade_rollback      the same, and Text
//	saveckpt              Step, RepairID, StoreOK, Groups
//	rename                Rank
//	downgrade_rebuild     RepairID, Groups, Text
//	pt_comm               RepairID, Ranks
//	upgrade_rebuild       the same, and Text
//
// collection, continue, notify_normal, exit, destroy_notify and launch_store_server use none.
type Request struct {
	Op action.Op `json:"-"`
	// Step is at least 1 wherever it is used.
	Step       int64      `json:"step,omitempty"`
	RepairID   int32      `json:"repair_id,omitempty"`
	RepairType RepairType `json:"repair_type,omitempty"`
	// RollbackKind takes the values of a [Unit]'s Kind.
	RollbackKind int16 `json:"rollback_kind,omitempty"`
	// Rank is the rank that renames the checkpoint. Any other real processor fails the op.
	Rank      int32 `json:"rank,omitempty"`
	HotSwitch bool  `json:"hot_switch,omitempty"`
	// StoreOK says that the job's TCP store still works. Otherwise ranks start a new client for it.
	StoreOK bool `json:"store_ok,omitempty"`
	// ARF and ZIT turn on, in the backup controllers, repair by restart and by changing the job's size.
	ARF    bool    `json:"arf,omitempty"`
	ZIT    bool    `json:"zit,omitempty"`
	Ranks  []int32 `json:"ranks,omitempty"`
	Groups []Group `json:"groups,omitempty"`
	Units  []Unit  `json:"units,omitempty"`
	Text   string  `json:"text,omitempty"`
}

// Group is the ranks of one optimizer or communicator. A real processor fails a request in which any group
// lacks its own rank.
type Group struct {
	// Index is -1 for the whole job, in downgrade_rebuild only.
	Index int32   `json:"index"`
	Ranks []int32 `json:"ranks"`
}

// Unit is one move of optimizer state in a repair. A real processor fails a request whose units differ in kind.
type Unit struct {
	Source       int32 `json:"source"`
	Destination  int32 `json:"destination"`
	ReplicaIndex int16 `json:"replica_index"`
	GroupIndex   int16 `json:"group_index"`
	Kind         int16 `json:"kind"`
}

// Values of a [Unit]'s Kind and a [Request]'s RollbackKind.
const (
	KindSend = iota
	KindUCEHigh
	KindUCELow
	KindReceive
	KindRollback
	KindLoadCkpt
	KindLoadRebuild
)

// RepairType is the way in which a job is being repaired.
type RepairType uint32

const (
	RepairDump RepairType = iota
	RepairRetry
	RepairRestart
	RepairUpgrade
	RepairDowngrade
)

// Encode returns the body for a job of world ranks. It refuses a field that the op has no place for, and any
// value for which a real processor would drop the request and never answer.
func (r *Request) Encode(sn uint16, world int) ([]byte, error) { return r.encode(sn, world, "ranks") }

// Check returns the error that Encode would, but calls the field Ranks by the caller's own name for it.
//
// Unstable: exported for this module's own use, and may change in any release.
func (r *Request) Check(world int, ranksName string) error {
	_, err := r.encode(0, world, ranksName)
	return err
}

func (r *Request) encode(sn uint16, world int, ranksName string) ([]byte, error) {
	info, ok := Describe(r.Op)
	if !ok {
		return nil, errs.Argument("MindIO has no op %d", r.Op)
	}
	layout := opSpecs[r.Op].layout
	if err := r.check(layout.uses, world, ranksName); err != nil {
		return nil, errs.Argument("%s: %v", info.Name, err)
	}
	var c codec
	layout.walk(&c, r, &sn)
	if len(c.data) > acclink.MaxBody {
		return nil, errs.Argument("%s: with its %s the body has %d bytes; the limit is %d",
			info.Name, (layout.uses & variableFields).names(ranksName), len(c.data), acclink.MaxBody)
	}
	return c.data, nil
}

// DecodeRequest reads the body of a message of type t.
func DecodeRequest(t action.MessageType, body []byte) (r *Request, sn uint16, err error) {
	info, ok := OpOfRequest(t)
	if !ok {
		return nil, 0, malformed("message type %d is no request", t)
	}
	r = &Request{Op: info.Op}
	c := codec{decoding: true, data: body}
	opSpecs[info.Op].layout.walk(&c, r, &sn)
	if err := c.finish(info.Name, body); err != nil {
		return nil, 0, err
	}
	return r, sn, nil
}

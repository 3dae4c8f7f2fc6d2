package mindio

import (
	"strings"

	"rankcall/engine/action"
	"rankcall/engine/internal/errs"
)

// OpInfo describes an op's request and reply on the wire.
type OpInfo struct {
	Op          action.Op
	Name        string
	RequestType action.MessageType
	// ReplyType is 0 if the op is never answered. Match a reply by its sn, not by its type: real processors
	// answer continue with the type of pause, and a repeated launch_store_server with that of device_stop.
	ReplyType action.MessageType
	LongReply bool
}

type opSpec struct {
	request, reply action.MessageType
	longReply      bool
	layout         layout
}

var opSpecs = [...]opSpec{
	action.OpBroadcastIP:       {6, 0, false, broadcastLayout},
	action.OpCollection:        {9, 10, true, bareLayout},
	action.OpPrelock:           {11, 12, true, prelockLayout},
	action.OpPause:             {13, 14, false, pauseLayout},
	action.OpContinue:          {15, 16, false, continueLayout},
	action.OpDeviceStop:        {17, 18, false, deviceLayout},
	action.OpDeviceClean:       {19, 20, false, deviceLayout},
	action.OpRepair:            {21, 22, false, repairLayout},
	action.OpRollback:          {23, 24, false, rollbackLayout},
	action.OpNotifyNormal:      {25, 26, true, bareLayout},
	action.OpSaveCkpt:          {4, 5, false, saveCkptLayout},
	action.OpRename:            {7, 8, false, renameLayout},
	action.OpExit:              {27, 0, false, bareLayout},
	action.OpDestroyNotify:     {28, 0, false, bareLayout},
	action.OpDowngradeRebuild:  {29, 30, false, downgradeRebuildLayout},
	action.OpUpgradeRebuild:    {33, 34, false, withText(ptCommLayout)},
	action.OpPtComm:            {31, 32, false, ptCommLayout},
	action.OpUpgradeRepair:     {35, 36, false, withText(repairLayout)},
	action.OpUpgradeRollback:   {37, 38, false, upgradeRollbackLayout},
	action.OpLaunchStoreServer: {39, 40, false, bareLayout},
}

const usedMessageTypes = 41

var ops = indexOps()

type opIndex struct {
	byOp               [len(opSpecs)]OpInfo
	byRequest, byReply [usedMessageTypes]OpInfo
	byName             map[string]OpInfo
}

func indexOps() *opIndex {
	index := &opIndex{byName: map[string]OpInfo{}}
	named := action.MindIOProtocol("").Ops
	for op, spec := range opSpecs {
		info := OpInfo{action.Op(op), named[op].Name, spec.request, spec.reply, spec.longReply}
		index.byOp[op], index.byRequest[spec.request], index.byName[info.Name] = info, info, info
		if spec.reply != 0 {
			index.byReply[spec.reply] = info
		}
	}
	return index
}

// Describe reports whether op is one of MindIO's, and returns its [OpInfo].
func Describe(op action.Op) (OpInfo, bool) { return lookUp(ops.byOp[:], int64(op)) }

// OpOfRequest finds the op that a message of type t asks for.
func OpOfRequest(t action.MessageType) (OpInfo, bool) { return lookUp(ops.byRequest[:], int64(t)) }

// OpOfReply finds the op whose ReplyType is t.
func OpOfReply(t action.MessageType) (OpInfo, bool) { return lookUp(ops.byReply[:], int64(t)) }

func lookUp(table []OpInfo, i int64) (OpInfo, bool) {
	if i < 0 || i >= int64(len(table)) {
		return OpInfo{}, false
	}
	return table[i], table[i].Name != ""
}

// ParseOp finds an op by name: "device_stop", "Device-Stop", "device stop" and "ACTION_OP_DEVICE_STOP" all do.
func ParseOp(name string) (OpInfo, error) {
	words := strings.Fields(strings.ReplaceAll(strings.ToLower(name), "-", "_"))
	if info, ok := ops.byName[strings.TrimPrefix(strings.Join(words, "_"), "action_op_")]; ok {
		return info, nil
	}
	var names []string
	for _, info := range ops.byOp {
		names = append(names, info.Name)
	}
	return OpInfo{}, errs.Argument("unknown op %.64q; the ops are %s", name, strings.Join(names, ", "))
}

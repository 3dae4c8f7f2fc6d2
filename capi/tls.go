package main

// #include "core_bridge.h"
import "C"

import "rankcall/engine/mtls"

//export rc_go_tls_self_signed
func rc_go_tls_self_signed(key, certificate *C.rc_buffer, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		keyPEM, certificatePEM, err := mtls.SelfSigned()
		if err != nil {
			return err
		}
		// The certificate is the longer, so a call that fails leaves no key behind.
		if err := putTerminated(certificate, certificatePEM); err != nil {
			return err
		}
		return putTerminated(key, keyPEM)
	})
}

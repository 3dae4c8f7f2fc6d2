/* Each copy that is loaded takes one word of the loader's spare static TLS. */
static _Thread_local void *word __attribute__((tls_model("initial-exec")));

void *tls_filler_word(void) {
    return &word;
}

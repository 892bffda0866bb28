#include "cowfold/backend/backend.h"

#include "cowfold/base/text.h"

struct backend *backend_create(const struct backend_setup *setup)
{
    const char *runtime = settings_runtime(setup->record->settings.hardening.runtime);
    return (text_equal(runtime, "native") ? &backend_native : &backend_gvisor)->create(setup);
}

add_subdirectory(lang)

# The frontend: everything that `kiln check` needs.
add_subdirectory(ir)
add_subdirectory(analysis)
add_subdirectory(std)
add_subdirectory(check)
add_library(kiln_frontend INTERFACE)
target_link_libraries(kiln_frontend INTERFACE kiln_lang kiln_ir kiln_analysis kiln_check)

# Code generation: the passes and the emitter.
find_package(SPIRV-Tools CONFIG REQUIRED)
find_package(glslang CONFIG REQUIRED)
add_subdirectory(emit/llvm)
kiln_library(kiln_codegen PRECOMPILE proto
  SOURCES
    build_id.cc codegen.cc prepare.cc specialize.cc targets.cc
    emit/arguments.cc emit/glsl.cc emit/glsl_syntax.cc emit/shader_writer.cc emit/spirv.cc
    passes/apply_facts.cc passes/check_support.cc passes/coalesce_accesses.cc
    passes/collapse_ranges.cc passes/elide_checks.cc passes/expand_math.cc passes/flatten_arrays.cc
    passes/form_multiply_adds.cc passes/localize_exits.cc passes/lower_arithmetic.cc
    passes/lower_atomics.cc passes/lower_faults.cc passes/lower_types.cc passes/lower_updates.cc
    passes/lower_tile_accesses.cc passes/map_tile_arithmetic.cc
    passes/map_to_threads.cc passes/narrow_indices.cc passes/normalize_loops.cc
    passes/poll_for_stop.cc passes/reduce_updates.cc passes/remove_dead_code.cc passes/rewriter.cc
    passes/vectorize.cc passes/zero_memory.cc
    passes/avoid_driver_faults.cc passes/forward_variables.cc passes/narrow_barriers.cc
    passes/limit_nesting.cc
    passes/promote_locals.cc passes/share_addresses.cc passes/split_tiles.cc
    passes/grid_mapper.cc passes/map_to_vectors.cc passes/shape_groups.cc passes/split_at_barriers.cc
    passes/spread_tiles.cc passes/watch_for_stop.cc
  LINK kiln_frontend kiln_emit_llvm
    glslang::glslang glslang::glslang-default-resource-limits SPIRV-Tools)
# For build_id.cc.
target_link_options(kiln_codegen INTERFACE LINKER:--build-id)
# glslang has no run-time type information, which that check of UBSan's would link to.
target_compile_options(kiln_codegen PRIVATE -fno-sanitize=vptr)
kiln_embed(kiln_codegen compiler/emit/preamble.glsl)
kiln_embed(kiln_codegen compiler/std/math.kiln)

# What only WGSL needs. It and the rest of code generation call each other.
kiln_library(kiln_wgsl PRECOMPILE proto
  SOURCES
    standalone.cc emit/formulas.cc emit/wgsl.cc emit/wgsl_manual.cc emit/wgsl_memory.cc
    passes/wgsl/address_words.cc passes/wgsl/isolate_floats.cc passes/wgsl/lower_subgroups.cc
    passes/wgsl/move_prologue_to_device.cc passes/wgsl/show_uniformity.cc
    passes/wgsl/split_wide_integers.cc passes/wgsl/widen_narrow_types.cc passes/wgsl/word_pairs.cc
  LINK kiln_codegen)
target_link_libraries(kiln_codegen PUBLIC kiln_wgsl)
kiln_embed(kiln_wgsl compiler/emit/preamble.wgsl)

# Passes on plans.
add_subdirectory(plan)

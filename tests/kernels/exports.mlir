// saxpy gives each workgroup `width` items; locate writes each workgroup's place in the grid.
#saxpy = #hal.pipeline.layout<constants = 2, bindings = [
  #hal.pipeline.binding<storage_buffer>, #hal.pipeline.binding<storage_buffer, ReadOnly>]>
#locate = #hal.pipeline.layout<bindings = [#hal.pipeline.binding<storage_buffer>]>

hal.executable.source public @exports {
  hal.executable.export public @saxpy ordinal(0) layout(#saxpy) count(%device: !hal.device, %x: index, %y: index, %z: index) -> (index, index, index) {
    hal.return %x, %y, %z : index, index, index
  }
  hal.executable.export public @locate ordinal(1) layout(#locate) count(%device: !hal.device, %x: index, %y: index, %z: index) -> (index, index, index) {
    hal.return %x, %y, %z : index, index, index
  }
  builtin.module {
    func.func @saxpy() {
      %one = arith.constant 1 : index
      %a_bits = hal.interface.constant.load layout(#saxpy) ordinal(0) : i32
      %width_bits = hal.interface.constant.load layout(#saxpy) ordinal(1) : i32
      %a = arith.bitcast %a_bits : i32 to f32
      %width = arith.index_castui %width_bits : i32 to index
      %group = hal.interface.workgroup.id[0] : index
      %groups = hal.interface.workgroup.count[0] : index
      %size = arith.muli %groups, %width : index
      %y = hal.interface.binding.subspan layout(#saxpy) binding(0) alignment(64) : memref<?xf32>{%size}
      %x = hal.interface.binding.subspan layout(#saxpy) binding(1) alignment(64) : memref<?xf32>{%size}
      %begin = arith.muli %group, %width : index
      %end = arith.addi %begin, %width : index
      scf.for %i = %begin to %end step %one {
        %xi = memref.load %x[%i] : memref<?xf32>
        %yi = memref.load %y[%i] : memref<?xf32>
        %product = arith.mulf %a, %xi : f32
        %sum = arith.addf %yi, %product : f32
        memref.store %sum, %y[%i] : memref<?xf32>
      }
      return
    }
    func.func @locate() {
      %hundred = arith.constant 100 : index
      %x = hal.interface.workgroup.id[0] : index
      %y = hal.interface.workgroup.id[1] : index
      %z = hal.interface.workgroup.id[2] : index
      %nx = hal.interface.workgroup.count[0] : index
      %ny = hal.interface.workgroup.count[1] : index
      %nz = hal.interface.workgroup.count[2] : index
      %rows = arith.muli %nx, %ny : index
      %size = arith.muli %rows, %nz : index
      %out = hal.interface.binding.subspan layout(#locate) binding(0) alignment(64) : memref<?xi32>{%size}
      %plane = arith.muli %x, %ny : index
      %row = arith.addi %plane, %y : index
      %start = arith.muli %row, %nz : index
      %at = arith.addi %start, %z : index
      %x100 = arith.muli %x, %hundred : index
      %xy = arith.addi %x100, %y : index
      %xy100 = arith.muli %xy, %hundred : index
      %xyz = arith.addi %xy100, %z : index
      %place = arith.index_cast %xyz : index to i32
      memref.store %place, %out[%at] : memref<?xi32>
      return
    }
  }
}
